"""A VOC folder: `JPEGImages`, `Annotations`, `ImageSets/Main` and `labels.txt`."""

from html import escape

from multibox.data.dataset import Sample, counted
from multibox.data.tree import stem_of
from multibox.data.writers.files import Output, write_lines


def write(output: Output) -> list[str]:
    annotations, lists = output.subfolder("Annotations"), output.subfolder("ImageSets/Main")
    classes = [escape(name, quote=False) for name in output.dataset.classes]
    for split, names in output.names.items():
        output.copy_images(split, "JPEGImages")
        write_lines(lists / f"{split}.txt", [stem_of(name) for name in names])
        for name, sample in output.samples(split):
            write_lines(annotations / f"{stem_of(name)}.xml", _xml(name, sample, classes))
    if trainval := [*output.names.get("train", []), *output.names.get("val", [])]:
        write_lines(lists / "trainval.txt", [stem_of(name) for name in trainval])
    write_lines(output.folder / "labels.txt", list(output.dataset.classes))
    if crowds := output.count("crowd"):
        return [
            f"VOC has no crowd flag: {counted(crowds, 'crowd')} marked difficult, with an "
            "<iscrowd> tag that only multibox reads."
        ]
    return []


def _xml(name: str, sample: Sample, classes: list[str]) -> list[str]:
    lines = [
        "<annotation>",
        "  <folder>JPEGImages</folder>",
        f"  <filename>{escape(name, quote=False)}</filename>",
        "  <size><width>{}</width><height>{}</height><depth>3</depth></size>".format(*sample.size),
    ]
    boxes = sample.boxes.astype(float).round(2).tolist()
    for (x1, y1, x2, y2), label, difficult, crowd in zip(
        boxes, sample.labels.tolist(), sample.difficult.tolist(), sample.crowd.tolist(), strict=True
    ):
        lines += [
            "  <object>",
            f"    <name>{classes[label]}</name>",
            "    <pose>Unspecified</pose>",
            "    <truncated>0</truncated>",
            f"    <difficult>{difficult or crowd:d}</difficult>" + "<iscrowd>1</iscrowd>" * crowd,
            f"    <bndbox><xmin>{x1:.10g}</xmin><ymin>{y1:.10g}</ymin>"
            f"<xmax>{x2:.10g}</xmax><ymax>{y2:.10g}</ymax></bndbox>",
            "  </object>",
        ]
    return [*lines, "</annotation>"]
