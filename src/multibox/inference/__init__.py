"""Running a model on images: the Detector, its engines and its results."""
