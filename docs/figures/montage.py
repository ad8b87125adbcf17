"""The README's picture, from a demo's predictions: `python docs/figures/montage.py runs/demo`."""

import sys
from pathlib import Path

from PIL import Image, ImageOps

CELL, GAP, COUNT = (400, 300), 6, 3

pictures = [Image.open(path) for path in sorted(Path(sys.argv[1], "predictions").iterdir())]
fitting = [each for each in pictures if each.size == CELL] + pictures
sheet = Image.new("RGB", (COUNT * (CELL[0] + GAP) - GAP, CELL[1]), "white")
for place, picture in enumerate(fitting[:COUNT]):
    sheet.paste(ImageOps.fit(picture, CELL), (place * (CELL[0] + GAP), 0))
sheet.save(Path(__file__).with_name("demo.webp"), quality=88)
