"""A YOLO folder: `data.yaml`, `images/train` and `labels/train`, for each split."""

import numpy as np
import yaml

from multibox.data.dataset import Sample, counted
from multibox.data.tree import stem_of
from multibox.data.writers.files import Output, write_lines


def write(output: Output) -> list[str]:
    for split in output.names:
        output.copy_images(split, f"images/{split}")
        labels = output.subfolder(f"labels/{split}")
        for name, sample in output.samples(split):
            write_lines(labels / f"{stem_of(name)}.txt", _rows(sample))
    config: dict[str, object] = {split: f"images/{split}" for split in output.names}
    config |= {"nc": len(output.dataset.classes), "names": dict(enumerate(output.dataset.classes))}
    text = yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
    (output.folder / "data.yaml").write_text(text, encoding="utf-8")
    notes = []
    if difficult := output.count("difficult"):
        notes.append(
            f"YOLO has no difficult flag: {counted(difficult, 'box')} written as ordinary."
        )
    if crowds := output.count("crowd"):
        notes.append(
            f"YOLO has no crowd flag: {counted(crowds, 'crowd')} written as one object each."
        )
    return notes


def _rows(sample: Sample) -> list[str]:
    corners = sample.boxes / (sample.size * 2)
    boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    return [
        f"{label} {x:.7f} {y:.7f} {width:.7f} {height:.7f}"
        for label, (x, y, width, height) in zip(sample.labels.tolist(), boxes.tolist(), strict=True)
    ]
