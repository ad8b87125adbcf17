"""Training speed and memory as the data grows, and with one image that holds 5,000 boxes."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import options

# Each case is a process of its own, so that its peak memory is its own.
CASE = """
import json, resource, sys
import multibox
run = multibox.train(sys.argv[1], minutes=float(sys.argv[3]), config=sys.argv[4], out=sys.argv[2])
rows = run.history
first, last = rows[len(rows) // 10], rows[-2]
rate = (last["images"] - first["images"]) / (last["seconds"] - first["seconds"])
print(json.dumps([rate, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20]))
"""


def generate(folder: Path, count: int, *, crowded: bool) -> Path:
    """A COCO set of 640×480 JPEGs that differ in their bytes, so none shares a cache entry."""
    chance = np.random.default_rng(count)
    (folder / "images").mkdir(parents=True)
    coarse = Image.fromarray(chance.integers(0, 256, (24, 32, 3), dtype=np.uint8))
    coarse.resize((640, 480), Image.Resampling.BICUBIC).save(folder / "base.jpg")
    content = (folder / "base.jpg").read_bytes()
    (folder / "base.jpg").unlink()
    images, boxes = [], []
    for index in range(count):
        (folder / "images" / f"{index}.jpg").write_bytes(content + f"{folder} {index}".encode())
        images.append({"id": index, "file_name": f"{index}.jpg", "width": 640, "height": 480})
        for _ in range(5000 if crowded and index == 0 else 7):
            box = [*chance.integers(0, 380, 2).tolist(), *chance.integers(20, 100, 2).tolist()]
            boxes.append({"id": len(boxes), "image_id": index, "category_id": 1, "bbox": box})
    categories = [{"id": 1, "name": "thing"}]
    labels = {"images": images, "annotations": boxes, "categories": categories}
    (folder / "labels.json").write_text(json.dumps(labels))
    return folder


def main() -> None:
    parser = options.parser(__doc__)
    parser.add_argument("--minutes", type=float, default=0.6)
    given = parser.parse_args()
    scratch = options.scratch_folder(given.out)
    config = scratch / "config.yaml"
    config.write_text("recipe: {validation: {max_images: 8, every: 1000000}}")
    print(options.hardware())
    for count, crowded in [(2000, False), (20_000, False), (500, True)]:
        data = generate(scratch / f"data-{count}", count, crowded=crowded)
        arguments = map(str, [data, scratch / f"run-{count}", given.minutes, config])
        done = subprocess.run(
            [sys.executable, "-c", CASE, *arguments], check=True, stdout=subprocess.PIPE
        )
        rate, memory = json.loads(done.stdout)
        case = f"{count:,} images" + (", one with 5,000 boxes" if crowded else "")
        print(f"{case}: {rate:.1f} images/s, {memory:.2f} GiB at most", flush=True)


if __name__ == "__main__":
    main()
