"""One module per annotation format. Each can `find` its files in a tree, and read them."""
