"""Cameras and live streams: always the newest frame, across dropped connections."""

import threading
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction

from multibox.console import say, warn
from multibox.errors import ImageError
from multibox.prediction.sources import Skipped
from multibox.prediction.video import Frame, StreamGoneError, Video

CLOCK_TICK = Fraction(1, 1000)
_FIRST_WAIT, _LONGEST_WAIT = 0.1, 5.0
_SEGMENTED_FORMATS = ("hls", "dash")


class LiveFeeds:
    """Reads each live source in a thread of its own, and keeps only its newest frame."""

    def __init__(self, *, reconnect: float) -> None:
        self._patience = reconnect
        self._readers: list[threading.Thread] = []
        self._changed = threading.Condition()
        self._newest: dict[Video, Frame] = {}
        self._endings: list[Skipped | None] = []
        self._stop = threading.Event()

    def add(self, video: Video) -> None:
        """Start reading `video`, which is closed when the reading ends."""
        self._readers.append(threading.Thread(target=self._read, args=(video,), daemon=True))
        self._readers[-1].start()

    def __iter__(self) -> Iterator[tuple[Video, Frame] | Skipped]:
        """The sources' frames in turn, each with the `Video` that was added, until all end."""
        running = len(self._readers)
        while running:
            with self._changed:
                self._changed.wait_for(lambda: self._newest or self._endings)
                item: tuple[Video, Frame] | Skipped | None
                if self._newest:
                    longest_waiting = next(iter(self._newest))
                    item = longest_waiting, self._newest.pop(longest_waiting)
                else:
                    item = self._endings.pop()
                    running -= 1
            if item is not None:
                yield item

    def close(self) -> None:
        self._stop.set()
        for reader in self._readers:
            reader.join(timeout=0.5)  # One that waits on a silent server ends with its time-out.

    def _read(self, video: Video) -> None:
        name, ending = video.source.name, None
        try:
            started, moment = None, -CLOCK_TICK
            for number, frame in enumerate(self._across_drops(video)):
                # Streams restart or invent their timestamps, so frames are timed as they arrive.
                started = started or time.monotonic()
                elapsed = round((time.monotonic() - started) / CLOCK_TICK) * CLOCK_TICK
                moment = max(elapsed, moment + CLOCK_TICK)
                with self._changed:
                    self._newest[video] = replace(frame, number=number, time=moment)
                    self._changed.notify()
        except ImageError as error:
            ending = Skipped(name, str(error))
        except BaseException:
            ending = Skipped(name, f"{name} could not be read any further.")
            raise
        finally:
            with self._changed:
                self._endings.append(ending)
                self._changed.notify()

    def _across_drops(self, video: Video) -> Iterator[Frame]:
        """Frames until the source ends; an `ImageError` if it drops and does not come back.

        A server that closes the connection in good order may have finished, or be restarting.
        It has finished if it then says that the stream is gone. Unless it is a camera, it has
        also finished if it no longer answers, or only plays the same thing again.
        """
        source, last, outage = video.source, video, None
        while True:
            with closing(video):
                for frame in self._paced(video):
                    if outage is not None:
                        if _may_have_finished(last) and video.opening == last.opening:
                            return
                        say(f"{source.name} is back.")
                    last, outage = video, None
                    yield frame
            if self._stop.is_set():
                return
            cause = last.fault or "the connection was closed"
            if outage is None:
                outage = self._waits()
                if not _may_have_finished(last):
                    warn(f"{source.name} stopped: {cause}. Reconnecting.")
            for wait in outage:
                if self._stop.wait(wait):
                    return
                try:
                    video = Video(source)
                    break
                except ImageError as error:
                    is_gone = isinstance(error, StreamGoneError) and last.fault is None
                    if is_gone or _may_have_finished(last):
                        return
            else:
                if _may_have_finished(last):
                    return
                raise ImageError(
                    f"{source.name} dropped ({cause}) and did not come back in "
                    f"{self._patience:g} s. To keep trying for longer, raise --reconnect."
                )

    def _waits(self) -> Iterator[float]:
        """Ever longer pauses between attempts, until patience runs out."""
        deadline, wait = time.monotonic() + self._patience, _FIRST_WAIT
        while (left := deadline - time.monotonic()) > 0:
            yield min(wait, left)
            wait = min(2 * wait, _LONGEST_WAIT)

    def _paced(self, video: Video) -> Iterator[Frame]:
        """A segment of several seconds arrives at once, yet its frames are not stale."""
        started = time.monotonic()
        for frame in video.frames():
            early = started + frame.time - time.monotonic()
            if self._stop.wait(min(early, 1) if video.format in _SEGMENTED_FORMATS else 0):
                return
            yield frame


def _may_have_finished(video: Video) -> bool:
    return video.fault is None and not video.is_endless
