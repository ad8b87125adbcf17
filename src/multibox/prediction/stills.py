"""Detection in image files. Decoding, the network and drawing each run in their own threads."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from multibox.cores import usable_cores
from multibox.data.images import DecodedImage, read_image
from multibox.errors import ImageError
from multibox.inference.detections import Detections
from multibox.inference.detector import Detector
from multibox.inference.threads import map_ahead
from multibox.prediction.copies import Copies, encode_image
from multibox.prediction.results import Prediction
from multibox.prediction.sources import Skipped, Source
from multibox.report.drawing import draw

_MOST_THREADS = 8
"""Each holds a few decoded images, so this bounds memory on a machine with many cores."""


@dataclass(frozen=True)
class Job:
    """What one call of `predict` does with each source."""

    detector: Detector
    score: float | None
    tile: int | None
    copies: Copies | None


Found = tuple[Source, DecodedImage, Detections]


def predict_images(job: Job, sources: Iterable[Source | Skipped]) -> Iterator[Prediction | Skipped]:
    workers, min_size = min(usable_cores(), _MOST_THREADS), job.detector.min_size(job.tile)

    def read(source: Source | Skipped) -> tuple[Source, DecodedImage] | Skipped:
        if isinstance(source, Skipped):
            return source
        try:
            return source, read_image(source.location, min_size=min_size)
        except ImageError as error:
            return Skipped(source.name, str(error))

    with closing(map_ahead(read, sources, workers=workers)) as images:
        yield from detect_and_draw(job, images, workers=workers)


def detect_and_draw(
    job: Job, images: Iterable[tuple[Source, DecodedImage] | Skipped], *, workers: int = 1
) -> Iterator[Prediction | Skipped]:
    found = _detect(job, images)
    if job.copies is None:
        for item in found:
            yield item if isinstance(item, Skipped) else Prediction(item[0].name, item[2])
        return
    # Files are named and written here, in order, so that names do not depend on threads' luck.
    for drawn in map_ahead(_draw, found, workers=workers):
        if isinstance(drawn, Skipped):
            yield drawn
        else:
            name, detections, file = drawn
            yield Prediction(name, detections, job.copies.write(*file))


def _detect(
    job: Job, images: Iterable[tuple[Source, DecodedImage] | Skipped]
) -> Iterator[Found | Skipped]:
    waiting: deque[tuple[Source, DecodedImage] | Skipped] = deque()

    def readable() -> Iterator[DecodedImage]:
        for item in images:
            waiting.append(item)
            if not isinstance(item, Skipped):
                yield item[1]

    for detections in job.detector.stream(readable(), score=job.score, tile=job.tile):
        while isinstance(item := waiting.popleft(), Skipped):
            yield item
        yield *item, detections
    yield from (item for item in waiting if isinstance(item, Skipped))


def _draw(item: Found | Skipped) -> tuple[str, Detections, tuple[Path, bytes]] | Skipped:
    if isinstance(item, Skipped):
        return item
    source, (pixels, (width, height)), detections = item
    try:
        # The detector gets its reduced copy either way, so drawing does not change the results.
        if pixels.shape[:2] != (height, width):
            pixels = read_image(source.location).pixels
    except ImageError as error:
        return Skipped(source.name, str(error))
    return source.name, detections, encode_image(draw(pixels, detections), source.copy_name)
