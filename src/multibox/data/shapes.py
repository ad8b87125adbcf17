"""The demo's data set: coloured shapes on cluttered backgrounds, drawn from a seed."""

import colorsys
import math
import random
from functools import cache
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

from multibox.errors import DatasetError

Box = tuple[int, int, int, int]
Color = tuple[int, int, int]

HUES = {"circle": 0.99, "square": 0.59, "star": 0.125, "triangle": 0.41}
"""Each class has a colour family as well as a shape, so that a minute of training is enough."""
SIZES = ((400, 300), (400, 300), (416, 288), (384, 320))
SMALLEST, LARGEST, MOST_OBJECTS = 30, 130, 6
_EMPTY_EVERY = 25
_SUPERSAMPLING = 3


def draw_dataset(folder: str | Path, *, train: int, val: int, test: int, seed: int = 0) -> Path:
    """Write a VOC folder with that many images in each split."""
    folder = Path(folder)
    if folder.is_dir() and any(folder.iterdir()):
        raise DatasetError(f"{folder} already holds files. Give a new or empty folder.")
    for part in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (folder / part).mkdir(parents=True)
    for split, count in {"train": train, "val": val, "test": test}.items():
        names = [f"{split}_{number:04}" for number in range(count)]
        for number, name in enumerate(names, start=1):
            chance = random.Random(f"{seed} {name}")
            wanted = chance.randint(1, MOST_OBJECTS) if number % _EMPTY_EVERY else 0
            image, objects = draw_scene(chance, wanted)
            image.save(folder / "JPEGImages" / f"{name}.jpg", quality=92, subsampling=0)
            _annotation(f"{name}.jpg", image.size, objects).write(
                folder / "Annotations" / f"{name}.xml"
            )
        if names:
            (folder / "ImageSets" / "Main" / f"{split}.txt").write_text("\n".join(names) + "\n")
    return folder


def draw_scene(chance: random.Random, count: int) -> tuple[Image.Image, list[tuple[str, Box]]]:
    """An image with up to `count` objects, and the class and tight pixel xyxy box of each."""
    image = _background(chance)
    objects: list[tuple[str, Box]] = []
    for _ in range(count):
        name = chance.choice(list(HUES))
        side = round(SMALLEST * (LARGEST / SMALLEST) ** (chance.random() ** 0.8))
        mask = _silhouette(name, side, chance)
        box = _free_box(mask.size, image.size, [box for _, box in objects], chance)
        if box is not None:
            _paint(image, mask, box, HUES[name] + chance.uniform(-0.022, 0.022), chance)
            objects.append((name, box))
    return image, objects


def _color(hue: float, saturation: float, value: float) -> Color:
    red, green, blue = colorsys.hsv_to_rgb(hue % 1, saturation, min(value, 1))
    return round(red * 255), round(green * 255), round(blue * 255)


def _background(chance: random.Random) -> Image.Image:
    """A soft wash, by day or by night, strewn with faint marks that belong to no class."""
    width, height = chance.choice(SIZES)
    is_night = chance.random() < 0.4
    hue = chance.uniform(0.55, 0.8) if is_night else chance.random()
    saturation, value = ((0.25, 0.55), (0.13, 0.36)) if is_night else ((0.04, 0.24), (0.84, 1))

    def tint() -> Color:
        shifted = hue + chance.uniform(-0.12, 0.12)
        return _color(shifted, chance.uniform(*saturation), chance.uniform(*value))

    wash = Image.fromarray(np.array([[tint() for _ in range(3)] for _ in range(2)], np.uint8))
    image = wash.resize((width, height), Image.Resampling.BICUBIC)
    for _ in range(chance.randint(8, 18)):
        mark = _mark(chance.randrange(96))
        ink = _color(chance.random(), chance.uniform(0, 0.3), chance.uniform(0.5, 0.8))
        image.paste(ink, (chance.randint(-30, width), chance.randint(-30, height)), mark)
    return image


@cache
def _mark(number: int) -> Image.Image:
    """One of a stock of translucent masks: a wave, a zigzag, an arc, a cross, stripes or dots."""
    chance = random.Random(number)
    kind = number % 6
    side = chance.randint(*((14, 26) if kind == 3 else (36, 84))) * _SUPERSAMPLING
    mask = Image.new("L", (side, side))
    pen, ink = ImageDraw.Draw(mask), chance.randint(70, 150)
    thick = chance.randint(2, 3) * _SUPERSAMPLING
    middle, low, high = side / 2, side * 0.16, side * 0.84
    if kind < 2:
        turns = np.linspace(0, 6 * math.pi, 13 if kind else 60)
        curve = zip(
            np.linspace(0, side, len(turns)), middle + np.sin(turns) * side / 14, strict=True
        )
        pen.line(list(curve), ink, thick, joint="curve")
    elif kind == 2:
        pen.arc((low, low, high, high), 0, chance.randint(80, 160), ink, thick)
    elif kind == 3:
        pen.line((low, middle, high, middle), ink, thick)
        pen.line((middle, low, middle, high), ink, thick)
    else:
        steps = np.linspace(side * 0.25, side * 0.75, 4)
        for y in steps:
            if kind == 4:
                pen.line((low, y, high, y), ink, thick * 2 // 3)
            else:
                for x in steps:
                    pen.circle((x, y), thick * 0.7, ink)
    return mask.rotate(chance.uniform(0, 360), Image.Resampling.BILINEAR).reduce(_SUPERSAMPLING)


def _outline(name: str) -> NDArray[np.complex128]:
    """A shape's boundary, as points of the complex plane."""
    corners = {"circle": 48, "square": 4, "star": 10, "triangle": 3}[name]
    points = np.exp(2j * np.pi * np.arange(corners) / corners)
    if name == "star":
        points[1::2] *= 0.5
    if name == "circle":
        return points
    # Each corner becomes a parabola between its two edges.
    along = np.linspace(0, 1, 6)[:, None]
    before, after = (0.16 * (np.roll(points, shift) - points) for shift in (1, -1))
    return (points + before * (1 - along) ** 2 + after * along**2).T.ravel()


def _silhouette(name: str, side: int, chance: random.Random) -> Image.Image:
    """An antialiased mask, `side` long, that the turned shape touches on all four edges."""
    points = _outline(name) * np.exp(2j * np.pi * chance.random())
    xy = np.stack([points.real, points.imag], axis=1)
    span = np.ptp(xy, axis=0)
    size = np.maximum(np.round(span / span.max() * side), SMALLEST).astype(int) * _SUPERSAMPLING
    mask = Image.new("L", (size[0], size[1]))
    corners = ((xy - xy.min(axis=0)) / span * (size - 1)).round()
    ImageDraw.Draw(mask).polygon(corners.ravel().tolist(), fill=255)
    return mask.reduce(_SUPERSAMPLING)


def _free_box(
    size: tuple[int, int], image_size: tuple[int, int], taken: list[Box], chance: random.Random
) -> Box | None:
    """A place where the box shares at most a tenth of itself, or of any other."""
    width, height = size
    for _ in range(20):
        x = chance.randint(2, image_size[0] - width - 2)
        y = chance.randint(2, image_size[1] - height - 2)
        if all(
            max(0, min(x + width, x2) - max(x, x1)) * max(0, min(y + height, y2) - max(y, y1))
            <= min(width * height, (x2 - x1) * (y2 - y1)) / 10
            for x1, y1, x2, y2 in taken
        ):
            return x, y, x + width, y + height
    return None


def _paint(
    image: Image.Image, mask: Image.Image, box: Box, hue: float, chance: random.Random
) -> None:
    """Paste a shape that is lit from the top left and casts a soft shadow."""
    blur = 2 + mask.width // 40
    shadow = Image.new("L", (mask.width + 4 * blur, mask.height + 4 * blur))
    shadow.paste(70, (2 * blur, 2 * blur), mask)
    corner = (box[0] - blur * 3 // 2, box[1] - blur)
    image.paste((8, 10, 24), corner, shadow.filter(ImageFilter.BoxBlur(blur)))

    saturation, value = chance.uniform(0.72, 0.9), chance.uniform(0.86, 0.98)
    lit = _color(hue + 0.012, saturation - 0.22, value + 0.1)
    body = _color(hue, saturation, value)
    shaded = _color(hue - 0.012, saturation + 0.08, value - 0.13)
    fill = Image.fromarray(np.array([[lit, body], [body, shaded]], np.uint8))
    image.paste(fill.resize(mask.size, Image.Resampling.BILINEAR), box, mask)


def _annotation(
    file_name: str, size: tuple[int, int], objects: list[tuple[str, Box]]
) -> ElementTree.ElementTree:
    def add(parent: ElementTree.Element, **fields: object) -> None:
        for tag, value in fields.items():
            ElementTree.SubElement(parent, tag).text = str(value)

    root = ElementTree.Element("annotation")
    add(root, filename=file_name)
    add(ElementTree.SubElement(root, "size"), width=size[0], height=size[1], depth=3)
    for name, (x1, y1, x2, y2) in objects:
        element = ElementTree.SubElement(root, "object")
        add(element, name=name, difficult=0)
        add(ElementTree.SubElement(element, "bndbox"), xmin=x1, ymin=y1, xmax=x2, ymax=y2)
    ElementTree.indent(root)
    return ElementTree.ElementTree(root)
