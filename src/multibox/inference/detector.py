"""A model that is ready to take images."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import TypeAlias, TypeVar, overload

import numpy as np
from PIL import Image

from multibox.data.dataset import Sample
from multibox.data.images import DecodedImage, read_image
from multibox.inference.detections import Detections
from multibox.inference.engine import Engine, EngineName, Precision
from multibox.inference.fitting import Pixels, fit_image
from multibox.inference.selection import ModelLike, start_engine
from multibox.inference.threads import map_ahead
from multibox.inference.tiling import detect_tiled
from multibox.settings import require

ImageLike: TypeAlias = str | Path | bytes | Image.Image | np.ndarray | DecodedImage | Sample
T = TypeVar("T")
R = TypeVar("R")

DEFAULT_SCORE = 0.5


def load(
    model: ModelLike,
    *,
    device: str | None = None,
    engine: EngineName = "auto",
    precision: Precision = "auto",
) -> "Detector":
    """Make a detector.

    Args:
        model: A `.safetensors` file, an `onnx` export, the name of published weights or a `Model`.
        device: `cpu`, `cuda`, `cuda:1` or `mps`. Unset, CUDA where there is any.
        engine: On a CPU, `auto` converts the model once for OpenVINO (x86-64) or ONNX Runtime and
            caches the result. `torch` skips the conversion and is several times slower.
        precision: `auto` takes bfloat16 on a CPU that has it, and float16 on CUDA, if the model's
            outputs then agree with float32's.
    """
    return Detector(start_engine(model, device, engine, precision), source=model)


class Detector:
    """Call it with an image, or a list of them. Several threads may share one."""

    def __init__(self, engine: Engine, *, source: ModelLike) -> None:
        self.engine = engine
        self.source = source
        self.spec = engine.spec
        self.classes = engine.spec.classes

    def __repr__(self) -> str:
        return (
            f"<Detector {self.spec.name}: {len(self.classes)} classes, "
            f"{self.engine.name}, {self.engine.precision}>"
        )

    @overload
    def __call__(
        self, images: ImageLike, *, score: float | None = None, tile: int | None = None
    ) -> Detections: ...

    @overload
    def __call__(
        self, images: list, *, score: float | None = None, tile: int | None = None
    ) -> list[Detections]: ...

    def __call__(
        self, images: ImageLike | list, *, score: float | None = None, tile: int | None = None
    ) -> Detections | list[Detections]:
        """Find objects.

        Args:
            images: A path, encoded bytes, a PIL image or an RGB array. A list gives a list.
            score: Keep scores above this. Unset, the model's suggested score, or else 0.5.
            tile: Also look in tiles of this many pixels a side. Unset, as the model was trained;
                0 turns tiles off.
        """
        if isinstance(images, list) or type(images) is tuple:
            return list(self.stream(images, score=score, tile=tile))
        return self._read_and_detect([images], self._threshold(score), tile, busy=False)[0]

    def stream(
        self, images: Iterable[ImageLike], *, score: float | None = None, tile: int | None = None
    ) -> Iterator[Detections]:
        """Detect in any number of images, lazily and in order, on all cores.

        A few images are taken ahead of the result being yielded, so do not reuse their buffers.
        """
        require(
            not isinstance(images, str | bytes | Path),
            "stream() takes several images. Put this one in a list.",
        )
        threshold = self._threshold(score)
        return self._spread(
            lambda group, busy: self._read_and_detect(group, threshold, tile, busy=busy),
            images,
            batch=1 if self._tile(tile) else self.engine.batch,
        )

    def min_size(self, tile: int | None = None) -> tuple[int, int] | None:
        """The least size that a JPEG may be decoded at, or None where tiles need every pixel."""
        width, height = self.spec.input_size
        return None if self._tile(tile) else (2 * width, 2 * height)

    def _tile(self, tile: int | None) -> int | None:
        return self.spec.tile if tile is None else tile

    def _threshold(self, score: float | None) -> float:
        threshold = (self.spec.suggested_score or DEFAULT_SCORE) if score is None else score
        require(0 <= threshold <= 1, f"The score {threshold} must be from 0 to 1, such as 0.5.")
        return threshold

    def _read_and_detect(
        self, images: Sequence[ImageLike], threshold: float, tile: int | None, *, busy: bool
    ) -> list[Detections]:
        decoded = [_decode(image, self.min_size(tile)) for image in images]
        if not (side := self._tile(tile)):
            return self._detect(decoded, threshold, busy=busy)

        def run(views: list[Pixels]) -> list[Detections]:
            def detect(group: list[Pixels], has_company: bool) -> list[Detections]:
                whole = [DecodedImage(view, (view.shape[1], view.shape[0])) for view in group]
                return self._detect(whole, threshold, busy=busy or has_company)

            return list(self._spread(detect, views, batch=self.engine.batch))

        return [_rescale(detect_tiled(run, each.pixels, side), each.size) for each in decoded]

    def _detect(
        self, images: Sequence[DecodedImage], threshold: float, *, busy: bool
    ) -> list[Detections]:
        fits = [fit_image(image.size, self.spec) for image in images]
        results = self.engine.run([image.pixels for image in images], fits, threshold, busy=busy)
        detections = []
        for image, fit, (boxes, scores, labels) in zip(images, fits, results, strict=True):
            count = np.count_nonzero(scores > threshold)
            boxes = fit.to_pixels(boxes[:count], image.size)
            detections.append(
                Detections(boxes, scores[:count], labels[:count], self.classes, image.size)
            )
        return detections

    def _spread(
        self,
        work: Callable[[list[T], bool], list[R]],
        items: Iterable[T],
        *,
        batch: int,
    ) -> Iterator[R]:
        """`work` on groups of `items`, in threads, with results in order.

        `work` is also told whether other groups are under way. A lone image, or a frame of a slow
        camera, is not, and so gets all the cores.
        """
        remaining, under_way = iter(items), set()

        def run(group: list[T]) -> list[R]:
            under_way.add(id(group))
            try:
                return work(group, len(under_way) > 1)
            finally:
                under_way.remove(id(group))

        groups = iter(lambda: list(islice(remaining, batch)), [])
        with closing(map_ahead(run, groups, workers=self.engine.workers)) as results:
            for result in results:
                yield from result


def _decode(image: ImageLike, min_size: tuple[int, int] | None) -> DecodedImage:
    if isinstance(image, DecodedImage):
        return image
    if isinstance(image, Sample):
        return DecodedImage(image.read(min_size=min_size), image.size)
    return read_image(image, min_size=min_size)


def _rescale(found: Detections, size: tuple[int, int]) -> Detections:
    growth = np.tile(np.divide(size, found.size, dtype=np.float32), 2)
    return replace(found, boxes=found.boxes * growth, size=size)
