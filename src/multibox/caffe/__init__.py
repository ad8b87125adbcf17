"""Translation of Caffe files into models, data sources and recipes, and of models back again."""
