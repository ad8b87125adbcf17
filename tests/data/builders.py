"""Tiny made-up data sets, written without any of the code under test."""

import io
import json
import zlib

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 100, 50
BOX = (10, 5, 60, 30)
YOLO_BOX = "0.35 0.35 0.5 0.5"
"""`BOX`, as YOLO writes it."""


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def encode(image, format="JPEG", orientation=None):
    buffer, exif = io.BytesIO(), Image.Exif()
    if orientation is not None:
        exif[0x0112] = orientation
    image.save(buffer, format, exif=exif)
    return buffer.getvalue()


def picture(path, size=(WIDTH, HEIGHT)):
    """An image whose pixels follow from the last parts of its path."""
    random = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
    image = Image.fromarray(random.integers(0, 256, (4, 4, 3), np.uint8)).resize(size)
    return save(path, encode(image, "PNG" if path.suffix == ".png" else "JPEG"))


def voc_object(name="cat", box=BOX, extra=""):
    tags = zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True)
    corners = "".join(f"<{tag}>{value}</{tag}>" for tag, value in tags)
    return f"<object><name>{name}</name>{extra}<bndbox>{corners}</bndbox></object>"


def voc_xml(*objects, filename="", size=(WIDTH, HEIGHT)):
    return (
        f"<annotation>\n<filename>{filename}</filename>\n"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
        + "\n".join(objects)
        + "\n</annotation>\n"
    )


def voc(root, lists=None, **objects_by_stem):
    for stem, objects in objects_by_stem.items():
        picture(root / "JPEGImages" / f"{stem}.jpg")
        save(root / "Annotations" / f"{stem}.xml", voc_xml(objects, filename=f"{stem}.jpg"))
    for name, text in (lists or {}).items():
        save(root / "ImageSets" / "Main" / f"{name}.txt", text)
    return root


def yolo(root, names="names: [cat, dog]\n", **rows_by_stem):
    for stem, rows in rows_by_stem.items():
        picture(root / "images" / f"{stem}.jpg")
        save(root / "labels" / f"{stem}.txt", rows)
    if names:
        save(root / "data.yaml", names)
    return root


def coco(path, images, categories=None, *, pictures=None):
    """`images` maps a file name to its annotations: a category id, or a dict of fields."""
    content = {"images": [], "annotations": []}
    content["categories"] = categories or [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
    for id, (name, annotations) in enumerate(images.items(), start=1):
        if pictures is not False:
            picture((pictures or path.parent) / name)
        content["images"].append({"id": id, "file_name": name, "width": WIDTH, "height": HEIGHT})
        for fields in annotations:
            fields = fields if isinstance(fields, dict) else {"category_id": fields}
            defaults = {"image_id": id, "category_id": 1, "bbox": [10, 5, 50, 25]}
            content["annotations"].append(defaults | fields)
    return save(path, json.dumps(content, ensure_ascii=False))


def contents(dataset):
    """`{split: {image: [(class, x1, y1, x2, y2)]}}`, to a hundredth of a pixel."""
    return {
        split: {
            sample.name: [
                (dataset.classes[label], *(round(value, 2) for value in box))
                for label, box in zip(sample.labels, sample.boxes.tolist(), strict=True)
            ]
            for sample in samples
        }
        for split, samples in dataset.splits.items()
    }


def members(dataset):
    return {split: sorted(s.name for s in samples) for split, samples in dataset.splits.items()}


def problem(dataset, kind):
    """The only problem of this kind, as it is printed."""
    (found,) = [each for each in dataset.problems if each.kind == kind]
    return str(found)


def assert_same_objects(first, second, *, within):
    """The same images, classes and boxes, in any order."""

    def table(dataset):
        return {
            name: boxes for split in contents(dataset).values() for name, boxes in split.items()
        }

    expected, actual = table(first), table(second)
    assert expected.keys() == actual.keys()
    for image, boxes in expected.items():
        rest = list(actual[image])
        assert len(rest) == len(boxes), image
        for name, *box in boxes:
            gaps = [np.abs(np.subtract(o[1:], box)).max() if o[0] == name else 1e9 for o in rest]
            assert min(gaps) <= within, (image, name, box)
            rest.pop(int(np.argmin(gaps)))
