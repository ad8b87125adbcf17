"""CVAT for images: one XML file for a whole task or project."""

import math
import re
from functools import partial
from xml.etree.ElementTree import Element

from multibox.data.draft import Copy, Entry, Request
from multibox.data.files import FileFault, peek, read_xml, to_flag, to_number, to_size
from multibox.data.tree import Tree, split_named


def find(tree: Tree) -> Copy | None:
    # Thousands of XML files are one per image, and need not all be opened to know it.
    files = [p for p in tree.labels(".xml")[:1000] if re.search(rb"<annotations[\s>]", peek(p))]
    return Copy("cvat", files, partial(_read, files)) if files else None


def _read(files: list[str], request: Request) -> None:
    tree, finder, draft, _ = request
    for path in files:
        root, start = read_xml(path), len(draft.entries)
        if root.find("track") is not None and root.find("image") is None:
            raise FileFault(path, "It holds video tracks. Export it as `CVAT for images` instead.")
        labels = root.findall("meta/*/labels/label")
        draft.declare(
            name
            for label in labels
            if (name := label.findtext("name", "").strip()) and label.findtext("type") != "tag"
        )
        for image in root.iterfind("image"):
            split = split_named(image.get("subset", "")) or tree.split_of(path)
            size = to_size(image.get("width"), image.get("height"))
            entry = draft.add(Entry(path, image.get("name", ""), split, size))
            for shape in image:
                if box := _bounds(shape):
                    flags = {a.get("name", "").casefold(): to_flag(a.text) for a in shape}
                    draft.add_box(
                        entry,
                        shape.get("label", ""),
                        box,
                        difficult=flags.get("difficult", False),
                        crowd=flags.get("is_crowd", False) or flags.get("iscrowd", False),
                    )
                elif shape.tag != "tag":
                    draft.drop_box(entry, f"is a <{shape.tag}>, which encloses nothing")
        draft.locate(finder, draft.entries[start:])


def _bounds(shape: Element) -> tuple[float, ...] | None:
    def numbers(*names: str) -> list[float]:
        return [to_number(shape.get(name)) for name in names]

    if shape.tag == "polygon":
        values = [to_number(value) for value in re.split("[,;]", shape.get("points", ""))]
        if len(values) < 2 or any(map(math.isnan, values)):
            return (math.nan,) * 4
        return min(values[0::2]), min(values[1::2]), max(values[0::2]), max(values[1::2])
    if shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        return left, top, left + width, top + height
    degrees = to_number(shape.get("rotation"))
    angle = math.radians(degrees) if math.isfinite(degrees) else 0
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    if shape.tag == "ellipse":
        x, y, a, b = numbers("cx", "cy", "rx", "ry")
        reach_x, reach_y = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
    elif shape.tag == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        x, y, a, b = (x1 + x2) / 2, (y1 + y2) / 2, (x2 - x1) / 2, (y2 - y1) / 2
        reach_x, reach_y = a * cos + b * sin, a * sin + b * cos
    else:
        return None
    return x - reach_x, y - reach_y, x + reach_x, y + reach_y
