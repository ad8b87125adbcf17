"""Networks given as a list of layers, which is what Caffe files become."""
