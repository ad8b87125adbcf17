"""The engine that runs a model as it is, in torch, with no conversion."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from multibox.inference.engine import Engine, Found
from multibox.inference.fitting import Fit, Pixels
from multibox.models.model import Model
from multibox.ssd.nms import detect


class TorchEngine(Engine):
    name = "torch"
    # torch spreads each operator over the cores; the second worker decodes images meanwhile.
    workers = 2

    def __init__(self, model: Model, device: torch.device) -> None:
        # A copy, so that a model in training keeps its mode, its device and its layout.
        self.model = copy.deepcopy(model).eval().requires_grad_(False)
        self.model.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.spec, self.device = model.spec, device
        self.batch = 1 if self.spec.preprocessing.resize == "cover" else 8
        self.priors = lru_cache(maxsize=16)(self.model.priors)

    @torch.inference_mode()
    def run(
        self, images: Sequence[Pixels], fits: Sequence[Fit], threshold: float, *, busy: bool
    ) -> list[Found]:
        pixels = torch.stack([self._fit(*pair) for pair in zip(images, fits, strict=True)])
        found = self.detect(pixels.permute(0, 3, 1, 2), threshold)
        return [Found(*row) for row in zip(*(each.cpu().numpy() for each in found), strict=True)]

    def detect(self, pixels: Tensor, threshold: float) -> tuple[Tensor, Tensor, Tensor]:
        """Detect in uint8 `[B, 3, H, W]`."""
        offsets, logits = self.model(pixels)
        return self.suppress(offsets, logits, (pixels.shape[3], pixels.shape[2]), threshold)

    def suppress(
        self, offsets: Tensor, logits: Tensor, size: tuple[int, int], threshold: float
    ) -> tuple[Tensor, Tensor, Tensor]:
        return detect(
            offsets,
            logits,
            self.priors(size),
            coding=self.spec.coding,
            activation=self.spec.activation,
            has_background=self.spec.has_background,
            suppression=replace(self.spec.suppression, score_threshold=threshold),
        )

    def _fit(self, image: Pixels, fit: Fit) -> Tensor:
        """The network's input as uint8 `[H, W, 3]` on the device."""
        # `bgr[..., ::-1]` is slow to copy, so it is taken as stored and turned once it is small.
        is_flipped = image.strides[2] < 0
        stored = np.require(image[..., ::-1] if is_flipped else image, requirements=["C", "W"])
        pixels = torch.from_numpy(stored).to(self.device)
        if (image.shape[1], image.shape[0]) != fit.resized:
            planes = pixels[None].permute(0, 3, 1, 2)
            # Only the CPU can interpolate bytes.
            planes = planes if pixels.is_cpu else planes.float()
            planes = functional.interpolate(planes, fit.resized[::-1], mode="bilinear")
            pixels = planes[0].permute(1, 2, 0).round().byte()
        pixels = pixels.flip(2) if is_flipped else pixels
        if fit.resized == fit.canvas:
            return pixels
        padded = fit.pad(pixels.cpu().numpy(), self.spec.preprocessing)
        return torch.from_numpy(padded).to(self.device)
