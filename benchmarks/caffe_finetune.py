"""Fine-tune a Caffe face detector on raccoons with its own solver file, and hand it back to OpenCV.

    python -m benchmarks.caffe_finetune --minutes 10

Prints one JSON object, and exits with 1 if AP50 is below 0.3 or OpenCV 4 finds other detections.
"""

import json
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np

from benchmarks import options
from multibox.data.source import open_dataset
from multibox.inference.detector import load

LEAST_AP50 = 0.3
SCORE_TOLERANCE, PIXEL_TOLERANCE = 0.01, 1.0


def main() -> None:
    parser = options.parser(__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--score", type=float, default=0.5, help="compare detections above this")
    given = parser.parse_args()
    source, raccoon = given.data / "caffe/models/yufacedetectnet_v1", given.data / "raccoon"
    run = options.scratch_folder(given.out) / "run"
    model, exported = run / "best.safetensors", run / "raccoon.prototxt"
    job = ("--solver", source / "solver.prototxt", "--weights", source / "weights.caffemodel")
    _multibox("train", raccoon, *job, "--minutes", given.minutes, "--out", run)
    scores = json.loads(_multibox("eval", model, raccoon, "--json"))
    _multibox("export", model, "--to", "caffe", "--out", exported)
    compared, unmatched = _compare(model, exported, raccoon, given.score)
    result = {"minutes": given.minutes, "ap50": scores["ap50"], "ap": scores["ap"]}
    print(json.dumps({**result, "detections_compared": compared, "unmatched": unmatched}))
    sys.exit(scores["ap50"] < LEAST_AP50 or unmatched > 0 or compared == 0)


def _multibox(*arguments: object) -> str:
    command = [sys.executable, "-m", "multibox", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _compare(model: Path, prototxt: Path, data: Path, score: float) -> tuple[int, int]:
    """How many detections either side makes on the val split, and how many the other lacks."""
    detector = load(model, device="cpu", precision="float32")
    size, given = detector.spec.input_size, detector.spec.preprocessing
    net = cv2.dnn.readNetFromCaffe(str(prototxt), str(prototxt.with_suffix(".caffemodel")))
    compared = unmatched = 0
    for sample in open_dataset(data).with_validation().splits["val"]:
        # Both get the same pixels: a grey level of difference in resizing can reorder a near tie.
        rgb = cv2.resize(sample.read(), size)
        net.setInput(cv2.dnn.blobFromImage(rgb, given.scale[0], size, given.mean, swapRB=True))
        theirs = net.forward()[0, 0, :, 2:]
        theirs[:, 1:] = theirs[:, 1:].clip(0, 1) * np.tile(size, 2)
        found = detector(rgb, score=score - SCORE_TOLERANCE)
        ours = np.column_stack([found.scores, found.boxes])
        for one, other in ((ours, theirs), (theirs, ours)):
            gaps = np.abs(one[one[:, 0] > score, None] - other)
            same = (gaps <= [SCORE_TOLERANCE, *[PIXEL_TOLERANCE] * 4]).all(2).any(1)
            compared, unmatched = compared + len(same), unmatched + int((~same).sum())
    return compared, unmatched


if __name__ == "__main__":
    main()
