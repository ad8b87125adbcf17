"""Detection in videos, cameras and streams."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import islice

from av.video.reformatter import VideoReformatter

from multibox.data.images import DecodedImage
from multibox.errors import ImageError
from multibox.inference.detections import Detections
from multibox.inference.fitting import fit_image
from multibox.inference.threads import map_ahead
from multibox.prediction.live import LiveFeeds
from multibox.prediction.recording import Recording
from multibox.prediction.results import Prediction
from multibox.prediction.sources import Skipped, Source
from multibox.prediction.stills import Job, detect_and_draw
from multibox.prediction.video import Frame, Video


class Footage:
    """Recordings are read in full, one by one. Live sources are all followed at once, last."""

    def __init__(self, job: Job, *, reconnect: float) -> None:
        self._job = job
        self._live = LiveFeeds(reconnect=reconnect)

    def close(self) -> None:
        self._live.close()

    def predict(self, source: Source) -> Iterator[Prediction | Skipped]:
        """Every frame of a recording. A source that proves to be live waits for `follow_live`."""
        try:
            video = Video(source)
        except ImageError as error:
            yield Skipped(source.name, str(error))
            return
        if video.is_live:
            self._live.add(video)
            return
        with closing(video):
            is_photo = source.kind == "stream" and video.is_still
            yield from self._photo(video) if is_photo else self._recorded(video)
        if video.fault:
            yield Skipped(source.name, f"{source.name} could not be read in full: {video.fault}.")

    def follow_live(self) -> Iterator[Prediction | Skipped]:
        """One frame at a time, since frames that queue for the detector grow stale."""
        job = self._job
        outlets: dict[Video, tuple[VideoReformatter, Recording | None]] = {}
        with ExitStack() as stack:
            for item in self._live:
                if isinstance(item, Skipped):
                    yield item
                    continue
                video, frame = item
                if video not in outlets:
                    outlets[video] = VideoReformatter(), self._record(video, stack)
                scaler, recording = outlets[video]
                found = job.detector(self._input(frame, scaler), score=job.score, tile=job.tile)
                yield _finish(video, frame, found, recording)

    def _recorded(self, video: Video) -> Iterator[Prediction]:
        job, scaler = self._job, VideoReformatter()
        waiting: deque[Frame] = deque()

        def inputs() -> Iterator[DecodedImage]:
            for frame in video.frames():
                waiting.append(frame)
                yield self._input(frame, scaler)

        found = job.detector.stream(inputs(), score=job.score, tile=job.tile)
        pairs = ((waiting.popleft(), detections) for detections in found)
        with ExitStack() as stack:
            recording = self._record(video, stack)

            def finish(pair: tuple[Frame, Detections]) -> Prediction:
                return _finish(video, *pair, recording)

            yield from map_ahead(finish, pairs, workers=1) if recording else map(finish, pairs)

    def _photo(self, video: Video) -> Iterator[Prediction | Skipped]:
        """An address that serves one image."""
        name = video.source.copy_name.with_suffix("")
        source = replace(video.source, copy_name=name)
        for frame in islice(video.frames(), 1):
            image = DecodedImage(frame.pixels(VideoReformatter(), frame.size), frame.size)
            yield from detect_and_draw(self._job, [(source, image)])

    def _input(self, frame: Frame, scaler: VideoReformatter) -> DecodedImage:
        """The frame at the size that the network takes, or whole where it is to be tiled."""
        detector, size = self._job.detector, frame.size
        if detector.min_size(self._job.tile) is not None:
            size = fit_image(size, detector.spec).resized
        return DecodedImage(frame.pixels(scaler, size), frame.size)

    def _record(self, video: Video, stack: ExitStack) -> Recording | None:
        if self._job.copies is None:
            return None
        path = self._job.copies.claim(video.source.copy_name)
        return stack.enter_context(closing(Recording(path, video)))


def _finish(
    video: Video, frame: Frame, detections: Detections, recording: Recording | None
) -> Prediction:
    if recording is not None:
        recording.add(frame, detections)
    drawn = recording.path if recording else None
    return Prediction(video.source.name, detections, drawn, frame.number, float(frame.time))
