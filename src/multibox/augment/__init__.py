"""Augmentation: random windows and colours are drawn as tensors, then applied in one warp."""
