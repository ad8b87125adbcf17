"""Detection in videos, cameras and streams."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import islice

from av.video.reformatter import VideoReformatter

from multibox.data.images import read_image
from multibox.errors import ImageError
from multibox.inference.detections import Detections
from multibox.inference.fitting import Pixels
from multibox.inference.threads import map_ahead
from multibox.prediction.live import LiveFeeds
from multibox.prediction.recording import Recording
from multibox.prediction.results import Prediction
from multibox.prediction.sources import Skipped, Source
from multibox.prediction.stills import Job, detect_and_draw
from multibox.prediction.video import Frame, Video
from multibox.report.drawing import draw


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
                converter, recording = outlets[video]
                pixels = frame.pixels(converter)
                detections = job.detector(pixels, score=job.score, tile=job.tile)
                yield _finish(video, recording, (frame, pixels, detections))

    def _recorded(self, video: Video) -> Iterator[Prediction]:
        job, converter = self._job, VideoReformatter()
        waiting: deque[tuple[Frame, Pixels]] = deque()

        def images() -> Iterator[Pixels]:
            for frame in video.frames():
                waiting.append((frame, pixels := frame.pixels(converter)))
                yield pixels

        stream = job.detector.stream(images(), score=job.score, tile=job.tile)
        found = ((*waiting.popleft(), detections) for detections in stream)
        with ExitStack() as stack:
            recording = self._record(video, stack)
            finish = partial(_finish, video, recording)
            yield from map_ahead(finish, found, workers=1) if recording else map(finish, found)

    def _photo(self, video: Video) -> Iterator[Prediction | Skipped]:
        """An address that serves one image."""
        source = replace(video.source, copy_name=video.source.copy_name.with_suffix(""))
        for frame in islice(video.frames(), 1):
            image = read_image(frame.pixels(VideoReformatter()))
            yield from detect_and_draw(self._job, [(source, image)])

    def _record(self, video: Video, stack: ExitStack) -> Recording | None:
        if self._job.copies is None:
            return None
        path = self._job.copies.claim(video.source.copy_name)
        return stack.enter_context(closing(Recording(path, video)))


def _finish(
    video: Video, recording: Recording | None, found: tuple[Frame, Pixels, Detections]
) -> Prediction:
    frame, pixels, detections = found
    if recording is not None:
        recording.add(frame, draw(pixels, detections))
    drawn = recording.path if recording else None
    return Prediction(video.source.name, detections, drawn, frame.number, float(frame.time))
