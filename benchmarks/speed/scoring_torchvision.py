"""The usual evaluation script: torchvision's SSDLite over a COCO file, then pycocotools.

Run as `python -m benchmarks.speed.scoring_torchvision TRUTH.json DETECTIONS_PER_IMAGE`.
"""

import json
import sys
from pathlib import Path

import torch
from PIL import Image
from torchvision.models.detection import ssdlite320_mobilenet_v3_large
from torchvision.transforms.functional import to_tensor

from benchmarks.speed.scoring_peers import pycocotools_on

BATCH = 8


def build(truth_file: Path, detections_per_image: int) -> torch.nn.Module:
    """Its weights are random, so it is held to the number of boxes that a trained model gives."""
    model = ssdlite320_mobilenet_v3_large(
        weights_backbone=None,
        num_classes=1 + len(json.loads(truth_file.read_text())["categories"]),
        score_thresh=0.01,
        topk_candidates=detections_per_image,
        detections_per_img=detections_per_image,
    )
    return model.eval().to(memory_format=torch.channels_last)


@torch.inference_mode()
def evaluate(model: torch.nn.Module, truth_file: Path) -> float:
    truth, results = json.loads(truth_file.read_text()), []
    for start in range(0, len(truth["images"]), BATCH):
        batch = truth["images"][start : start + BATCH]
        outputs = model([to_tensor(Image.open(one["file_name"]).convert("RGB")) for one in batch])
        for image, output in zip(batch, outputs, strict=True):
            output["boxes"][:, 2:] -= output["boxes"][:, :2]
            columns = (output[key].tolist() for key in ("boxes", "scores", "labels"))
            results += [
                {"image_id": image["id"], "bbox": box, "score": score, "category_id": label}
                for box, score, label in zip(*columns, strict=True)
            ]
    return pycocotools_on(truth, results).stats[0]


if __name__ == "__main__":
    print(evaluate(build(Path(sys.argv[1]), int(sys.argv[2])), Path(sys.argv[1])))
