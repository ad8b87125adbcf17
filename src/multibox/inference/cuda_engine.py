"""The torch engine with network and NMS in one CUDA graph, which spares a launch per operator."""

import gc
import threading
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from multibox.cores import usable_cores
from multibox.inference.engine import Precision
from multibox.inference.probe import agree, probe_images
from multibox.inference.torch_engine import TorchEngine
from multibox.models.model import Model
from multibox.ssd.nms import class_scores, detect_fixed

Step = Callable[[], tuple[Tensor, ...]]


class _Recording(NamedTuple):
    pixels: Tensor
    threshold: Tensor
    replay: Step


class CudaEngine(TorchEngine):
    """All but the capture itself also runs on a CPU, which is how it is tested without a GPU."""

    @torch.no_grad()
    def __init__(self, model: Model, device: torch.device, precision: Precision) -> None:
        super().__init__(model, device)
        self.batch, self.workers = 32, min(usable_cores(), 4) + 1
        self._recordings: dict[int, _Recording] = {}
        self._lock = threading.Lock()
        self._priors = self.priors(self.spec.input_size)
        self.precision = precision if precision != "auto" else self._quickest_faithful_precision()
        # Autocast would otherwise convert each layer's weights again in every replay.
        for layer in self.model.modules():
            if isinstance(layer, nn.Conv2d):
                layer.to(getattr(torch, self.precision))

    def detect(self, pixels: Tensor, threshold: float) -> tuple[Tensor, Tensor, Tensor]:
        count = len(pixels)
        # Rounding up to a power of two keeps the recordings few.
        capacity = 1 << (count - 1).bit_length()
        with self._lock:
            if capacity not in self._recordings:
                self._recordings[capacity] = self._record(capacity)
            recording = self._recordings[capacity]
            recording.pixels[:count] = pixels
            recording.threshold.fill_(threshold)
            offsets, logits, boxes, scores, labels, is_exact = (
                each[:count] for each in recording.replay()
            )
            if is_exact.cpu().all():
                # The next replay overwrites these.
                to_host = partial(Tensor.to, device="cpu", copy=True)
                return to_host(boxes), to_host(scores), to_host(labels)
            return self.suppress(offsets, logits, self.spec.input_size, threshold)

    def _record(self, capacity: int) -> _Recording:
        spec, (width, height) = self.spec, self.spec.input_size
        pixels = torch.zeros(capacity, height, width, 3, dtype=torch.uint8, device=self.device)
        pixels, threshold = pixels.permute(0, 3, 1, 2), torch.ones((), device=self.device)

        def step() -> tuple[Tensor, ...]:
            offsets, logits, scores = self._forward(pixels, self.precision)
            rules = {"coding": spec.coding, "suppression": spec.suppression, "threshold": threshold}
            return offsets, logits, *detect_fixed(offsets, scores, self._priors, **rules)  # type: ignore[arg-type]

        return _Recording(
            pixels, threshold, _capture(step, self.device) if pixels.is_cuda else step
        )

    def _forward(self, pixels: Tensor, precision: str) -> tuple[Tensor, Tensor, Tensor]:
        dtype = torch.bfloat16 if precision == "bfloat16" else torch.float16
        with (
            torch.autocast(self.device.type, dtype, precision != "float32", cache_enabled=False),
            torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False),
        ):
            offsets, logits = self.model(pixels)
        return offsets, logits, class_scores(logits, self.spec.activation, self.spec.has_background)

    def _quickest_faithful_precision(self) -> str:
        images = torch.from_numpy(probe_images(self.spec.input_size))
        pixels = images.to(self.device).permute(0, 3, 1, 2)
        exact, rough = (self._forward(pixels, each) for each in ("float32", "float16"))
        is_faithful = agree((exact[0], exact[2]), (rough[0], rough[2]), self._priors, self.spec)
        return "float16" if is_faithful else "float32"


def _capture(step: Step, device: torch.device) -> Step:
    # An old graph that was collected in the middle of the capture would spoil it.
    gc.collect()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.device(device):
        # cuDNN picks its kernels on the first runs, which must happen outside the capture.
        side = torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            for _ in range(3):
                step()
        torch.cuda.current_stream().wait_stream(side)
        # Other workers go on uploading images meanwhile.
        with torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"):
            outputs = step()

    def replay() -> tuple[Tensor, ...]:
        graph.replay()
        return outputs

    return replay
