"""One module per annotation format. Each can `find` its files, and most can `write` them."""
