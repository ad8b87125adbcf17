"""The peer: torchvision's SSDLite, trained as its reference scripts train it.

It gets the same ImageNet backbone as ours, and with `tuned` its cheap advantages: channels-last
and, on a GPU, mixed precision. Its loader has a worker for every core, and hands over bytes.
"""

import math
import time
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import timm
import torch
from PIL import Image
from torch import nn
from torchvision import tv_tensors
from torchvision.models import detection, mobilenet_v3_large
from torchvision.models.detection import ssdlite
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.transforms import v2

from multibox.cores import usable_cores
from multibox.data.dataset import Sample
from multibox.inference.detections import Detections


def pretrained_ssdlite(classes: int) -> nn.Module:
    """SSDLite320 on timm's MobileNetV3 weights, which line up tensor for tensor."""
    backbone = mobilenet_v3_large()
    weights = timm.create_model("mobilenetv3_large_100", pretrained=True).state_dict()
    names = backbone.features.state_dict()
    backbone.features.load_state_dict(dict(zip(names, weights.values(), strict=False)))
    norm = partial(nn.BatchNorm2d, eps=0.001, momentum=0.03)
    features = ssdlite._mobilenet_extractor(backbone, 6, norm)
    priors = DefaultBoxGenerator([[2, 3]] * 6, min_ratio=0.2, max_ratio=0.95)
    head = ssdlite.SSDLiteHead([672, 960, 512, 256, 256, 128], [6] * 6, classes + 1, norm)
    settings = {"nms_thresh": 0.55, "detections_per_img": 300, "topk_candidates": 300}
    return detection.ssd.SSD(
        features, priors, (320, 320), classes + 1, head=head, score_thresh=0.001, **settings
    )


class Augmented(torch.utils.data.Dataset):
    """torchvision's `ssdlite` policy or, with `paper`, its `ssd` policy."""

    def __init__(self, samples: Sequence[Sample], *, paper: bool = False) -> None:
        self.samples = samples
        first = [v2.RandomPhotometricDistort(), v2.RandomZoomOut(fill=(123, 117, 104))]
        self.transform = v2.Compose(
            [
                *(first if paper else []),
                v2.RandomIoUCrop(),
                v2.RandomHorizontalFlip(),
                v2.SanitizeBoundingBoxes(),
            ]
        )

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple:
        sample = self.samples[index]
        image = v2.functional.to_image(Image.fromarray(sample.read()))
        boxes = tv_tensors.BoundingBoxes(sample.boxes, format="XYXY", canvas_size=sample.size[::-1])
        return self.transform(image, {"boxes": boxes, "labels": torch.tensor(sample.labels + 1)})


def training_steps(
    model: nn.Module, data: Augmented, *, batch: int, device: str = "cpu", tuned: bool = True
) -> Iterator[torch.optim.Optimizer]:
    """Train without end. The optimiser is yielded before each step, so its rate can be set."""
    layout = torch.channels_last if tuned else torch.contiguous_format
    model.to(device, memory_format=layout).train()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-3, weight_decay=0.01, fused=True)
    sampler = torch.utils.data.RandomSampler(data, num_samples=10**7)
    loader = torch.utils.data.DataLoader(
        data,
        batch,
        sampler=sampler,
        num_workers=usable_cores(),
        collate_fn=list,
        pin_memory=device == "cuda",
    )
    for pairs in loader:
        yield optimizer
        images = [image.to(device, non_blocking=True) / 255 for image, _ in pairs]
        targets = [
            {key: value.to(device, non_blocking=True) for key, value in each.items()}
            for _, each in pairs
        ]
        with torch.autocast(device, torch.bfloat16, enabled=tuned and device == "cuda"):
            loss = sum(model(images, targets).values())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def train_for(samples: Sequence[Sample], classes: int, minutes: float) -> tuple[nn.Module, int]:
    """AdamW with warm-up and cosine decay over the time. Returns the model and the images seen."""
    torch.manual_seed(0)
    start, model, batch = time.monotonic(), pretrained_ssdlite(classes), 8
    for step, optimizer in enumerate(training_steps(model, Augmented(samples), batch=batch)):
        done = (time.monotonic() - start) / (60 * minutes)
        if done >= 1:
            break
        warmth = min(1, (step + 1) / 30)
        optimizer.param_groups[0]["lr"] = 2e-3 * warmth * (1 + math.cos(math.pi * done)) / 2
    return model.eval(), step * batch


@torch.inference_mode()
def detect(model: nn.Module, sample: Sample, classes: tuple[str, ...]) -> Detections:
    found = model([torch.from_numpy(np.array(sample.read())).permute(2, 0, 1) / 255])[0]
    boxes, scores, labels = (found[key].numpy() for key in ("boxes", "scores", "labels"))
    return Detections(boxes, scores, labels - 1, classes, sample.size)
