"""VOC and COCO average precision, and counts of mistakes, on plain NumPy arrays."""
