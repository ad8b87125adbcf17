"""Speed and accuracy goals, each measured beside a peer in the same run."""
