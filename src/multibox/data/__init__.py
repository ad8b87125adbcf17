"""Images and their boxes, from the formats that people save. Nothing here needs torch."""
