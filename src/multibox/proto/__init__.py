"""Caffe's protobuf messages, and the reading of their text form. Needs no protoc and no torch."""
