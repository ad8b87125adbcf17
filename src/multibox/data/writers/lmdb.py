"""What Caffe's `create_annoset` makes: `train_lmdb` for each split, and `labelmap.prototxt`."""

from itertools import islice
from pathlib import Path
from typing import Any

import lmdb
import numpy as np
from google.protobuf import text_format

from multibox.data.dataset import Sample, counted
from multibox.data.tree import stem_of
from multibox.data.writers.files import Output, write_lines
from multibox.errors import DatasetError
from multibox.proto.schema import AnnotatedDatum, LabelMap

_RECORDS_PER_COMMIT = 64


def write(output: Output) -> list[str]:
    for split in output.names:
        _write_database(output, split, output.subfolder(f"{split}_lmdb"))
        sizes = [f"{stem_of(name)} {s.size[1]} {s.size[0]}" for name, s in output.samples(split)]
        write_lines(output.folder / f"{split}_name_size.txt", sizes)
    label_map = LabelMap()
    label_map.item.add(name="none_of_the_above", label=0, display_name="background")
    for label, name in enumerate(output.dataset.classes, start=1):
        label_map.item.add(name=name, label=label, display_name=name)
    text = text_format.MessageToString(label_map, as_utf8=True)
    (output.folder / "labelmap.prototxt").write_text(text, encoding="utf-8")
    if crowds := output.count("crowd"):
        return [
            f"LMDB has no crowd flag: {counted(crowds, 'crowd')} marked difficult, as in Caffe."
        ]
    return []


def _write_database(output: Output, split: str, folder: Path) -> None:
    samples = output.dataset.splits[split]
    records = (
        (f"{index:08d}_{name}".encode(), _record(sample, image.location.read_bytes()))
        for index, ((name, sample), image) in enumerate(
            zip(output.samples(split), samples.images, strict=True)
        )
    )
    try:
        with lmdb.open(str(folder), lock=False, sync=False) as database:
            needed = 1 << 20
            while batch := list(islice(records, _RECORDS_PER_COMMIT)):
                # The map grows with the data, as Windows would fill a huge one with zeros.
                needed += sum(2 * len(value) + (1 << 15) for _, value in batch)
                database.set_mapsize(needed)
                with database.begin(write=True) as transaction:
                    transaction.cursor().putmulti(batch)
    except lmdb.Error as error:
        raise DatasetError(f"The {split} database could not be written: {error}.") from None


def _record(sample: Sample, encoded: bytes) -> bytes:
    width, height = sample.size
    datum = {"channels": 3, "width": width, "height": height, "label": -1, "encoded": True}
    # The type is 0, but it is its presence that turns Caffe's box labels on.
    record = AnnotatedDatum(type=0, datum={**datum, "data": encoded})
    groups: dict[int, Any] = {}
    fractions = sample.boxes / np.array(sample.size * 2, np.float32)
    flags = sample.difficult | sample.crowd
    for label, (x1, y1, x2, y2), difficult in zip(
        sample.labels.tolist(), fractions.tolist(), flags.tolist(), strict=True
    ):
        if label not in groups:
            groups[label] = record.annotation_group.add(group_label=label + 1).annotation
        box = {"xmin": x1, "ymin": y1, "xmax": x2, "ymax": y2, "difficult": difficult}
        groups[label].add(instance_id=len(groups[label]), bbox=box)
    return bytes(record.SerializeToString())
