"""`check` and `convert` as one would write them with globox and Pillow. Run as a script.

    data_peer.py check|convert|convert-undecoded VOC_FOLDER OUT

It leaves out what multibox alone does: finding the format, repairing boxes and hashing images.
"""

import os
import shutil
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path


def decode(paths: list[str]) -> None:
    """At an eighth of the size and in grey, which is the cheapest way to reach the last row."""
    from PIL import Image

    for path in paths:
        with Image.open(path) as image:
            image.draft("L", (1, 1))
            image.load()


def decode_all(paths: list[str], pool: type = ThreadPoolExecutor) -> None:
    cores = os.cpu_count() or 1
    with pool(cores) as workers:
        list(workers.map(decode, [paths[start::cores] for start in range(cores)]))


def main(work: str, source: Path, out: Path) -> None:
    import globox

    labels = globox.AnnotationSet.from_pascal_voc(source / "Annotations")
    if work != "convert-undecoded":
        decode_all([f"{source}/JPEGImages/{each.image_id}" for each in labels])
    for split in ("train", "val", "test"):
        stems = (source / f"ImageSets/Main/{split}.txt").read_text().split()
        members = [labels[f"{stem}.jpg"] for stem in stems]
        if work == "check":
            print(split, len(members), Counter(box.label for each in members for box in each.boxes))
            continue
        (out / split).mkdir(parents=True)
        for stem in stems:
            shutil.copyfile(f"{source}/JPEGImages/{stem}.jpg", f"{out}/{split}/{stem}.jpg")
        globox.AnnotationSet(members).save_coco(out / f"{split}.json", auto_ids=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
