"""One module per target runtime; quantisation; and the check that every export must pass."""
