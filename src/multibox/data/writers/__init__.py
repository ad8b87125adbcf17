"""One module per format that can be written. Its `write` returns notes on what it cannot hold."""
