"""`predict`, the twin of the command."""

import importlib.util
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from itertools import groupby
from pathlib import Path

from multibox.inference.detector import Detector, ModelLike, load
from multibox.prediction.copies import Copies
from multibox.prediction.results import Prediction, Predictions
from multibox.prediction.sources import Skipped, Source, SourceLike, find_sources
from multibox.prediction.stills import Job, predict_images
from multibox.settings import require


def predict(
    model: "Detector | ModelLike",
    *sources: SourceLike,
    score: float | None = None,
    tile: int | None = None,
    out: str | Path | None = None,
    reconnect: float = 60.0,
) -> Predictions:
    """Detect in every image and frame of the sources, lazily and in constant memory.

    A source that cannot be read is warned of, added to the result's `skipped`, and passed over.

    Args:
        model: A detector, or anything that `load` takes.
        sources: Image and video files, folders, glob patterns, camera numbers, stream addresses.
        score: Keep scores above this. Unset, the model's suggested score, or else 0.5.
        tile: Also look in tiles of this many pixels a side. Unset, as the model was trained.
        out: A folder for drawn copies. No file in it is replaced.
        reconnect: For how many seconds to try to get a dropped live source back.
    """
    require(sources, "Give at least one image, folder, video, camera or stream.")
    require(
        all(isinstance(source, str | int) or hasattr(source, "__fspath__") for source in sources),
        "A source is a path, a camera number or an address. Unpack a list with *; for images "
        "in memory, call the detector itself.",
    )
    require(reconnect >= 0, f"reconnect is a number of seconds, so it cannot be {reconnect}.")
    folder = None if out is None else Path(out).expanduser()
    copies = None if folder is None else Copies(folder)
    job = Job(model if isinstance(model, Detector) else load(model), score, tile, copies)
    return Predictions(_run(job, find_sources(sources, folder), reconnect))


def _run(
    job: Job, sources: Iterator[Source | Skipped], reconnect: float
) -> Generator[Prediction | Skipped]:
    with ExitStack() as stack:
        footage = None
        for moves, group in groupby(sources, _moves):
            if not moves:
                yield from predict_images(job, group)
                continue
            for source in group:
                assert isinstance(source, Source)
                if importlib.util.find_spec("av") is None:
                    message = f"{source.name} needs PyAV: pip install av"
                    yield Skipped(source.name, message)
                    continue
                from multibox.prediction.footage import Footage

                footage = footage or stack.enter_context(closing(Footage(job, reconnect=reconnect)))
                yield from footage.predict(source)
        if footage is not None:
            yield from footage.follow_live()


def _moves(source: Source | Skipped) -> bool:
    return isinstance(source, Source) and source.kind != "image"
