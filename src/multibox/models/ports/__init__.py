"""Checkpoints of other SSD implementations in PyTorch, and the weights they publish."""
