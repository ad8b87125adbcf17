"""Decoding video files, cameras and streams with PyAV."""

import errno
import sys
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from multibox.errors import ImageError
from multibox.inference.fitting import Pixels
from multibox.prediction.sources import Source

SILENCE_SECONDS = 10.0
"""A stream that sends nothing for this long has dropped."""
# Cameras speak these, and a camera has no last frame.
_ENDLESS_FORMATS = ("rtsp", "rtp", "sdp", "mpjpeg")
_MILLISECOND = Fraction(1, 1000)


class Turn(NamedTuple):
    """What makes a stored frame upright, in this order."""

    transpose: bool = False
    flip_x: bool = False
    flip_y: bool = False

    @classmethod
    def of(cls, frame: av.VideoFrame) -> "Turn":
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        # A stored point (p, q) is shown at (a·p + c·q, b·p + d·q): libavutil/display.h.
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        return cls(True, c < 0, b < 0) if abs(b) > abs(a) else cls(False, a < 0, d < 0)


@dataclass(frozen=True)
class Frame:
    stored: av.VideoFrame
    turn: Turn
    number: int
    time: Fraction
    """Seconds since the first frame."""

    def pixels(self, converter: VideoReformatter) -> Pixels:
        """Upright RGB, at full size.

        FFmpeg could also scale, but that saves little and its filter is not the one that models
        are trained with, so a frame would give other results than the same picture as a file.
        """
        rgb = converter.reformat(self.stored, format="rgb24", threads=1).to_ndarray()
        rgb = rgb.swapaxes(0, 1) if self.turn.transpose else rgb
        rgb = rgb[:: -1 if self.turn.flip_y else 1, :: -1 if self.turn.flip_x else 1]
        return np.asarray(rgb, dtype=np.uint8)


class Video:
    """One opened file, camera or connection."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._container = container = _open(source)
        stream = container.streams.best("video")
        if not isinstance(stream, av.VideoStream) or stream.codec_context is None:
            container.close()
            raise ImageError(f"{source.name} holds no video that FFmpeg can decode.")
        self._stream = stream
        self.format = container.format.name
        self.is_endless = source.kind == "camera" or (
            source.kind == "stream" and self.format in _ENDLESS_FORMATS and not container.duration
        )
        has_length = bool(container.duration) or (container.size or 0) > 0
        self.is_live = self.is_endless or (source.kind == "stream" and not has_length)
        # Decoding several frames at once is faster, but delays each of them.
        stream.codec_context.thread_type = "SLICE" if self.is_live else "AUTO"
        self.rate = _fraction(stream.guessed_rate or stream.average_rate or 25)
        self.time_base = _fraction(stream.time_base or 1 / self.rate)
        self.pixel_aspect = _fraction(stream.sample_aspect_ratio or 1)
        self.fault: str | None = None
        """Why `frames` stopped early or left frames out."""
        self.opening: tuple[int | None, int] | None = None
        """The time and checksum of the first packet, by which a replay is recognised."""

    def close(self) -> None:
        self._container.close()

    @property
    def is_still(self) -> bool:
        return not self.is_live and (self.format == "image2" or self.format.endswith("_pipe"))

    def frames(self) -> Iterator[Frame]:
        """Every frame that can be decoded. Trouble ends the iteration and sets `fault`."""
        turn, origin, time = None, None, -1 / self.rate
        for number, stored in enumerate(self._decode()):
            turn = turn or Turn.of(stored)
            stamp = time + 1 / self.rate if stored.pts is None else stored.pts * self.time_base
            if origin is None or stamp - origin <= time:
                # Timestamps start anywhere, and start again where recordings were joined.
                origin = stamp - (time + 1 / self.rate)
            time = stamp - origin
            # Matroska rounds times to milliseconds, which would turn 29.97 into a ragged rate.
            regular = round(time * self.rate) / self.rate
            if abs(regular - time) <= min(self.time_base, _MILLISECOND):
                time = regular
            yield Frame(stored, turn, number, time)
        if turn is None:
            self.fault = self.fault or "it holds no frames"

    def _decode(self) -> Iterator[av.VideoFrame]:
        stream, packets, reached = self._stream, 0, 0
        try:
            for packet in self._container.demux(stream):
                if packet.size:
                    self.opening = self.opening or (packet.pts, zlib.crc32(bytes(packet)))
                    packets += 1
                    reached = max(reached, packet.pts or packet.dts or 0)
                try:
                    yield from stream.decode(packet)
                except av.InvalidDataError:
                    # A live stream is usually joined between key frames.
                    self.fault = None if self.is_live else "some frames are damaged"
        except (av.FFmpegError, OSError) as error:
            # FFmpeg calls it an I/O error when a reply of no stated length is closed in good order.
            if not (self.is_live and error.errno == errno.EIO):
                self.fault = _cause(error)
        else:
            # A file that was cut short ends without an error, but its header tells.
            missing = (stream.start_time or 0) + (stream.duration or 0) - reached
            if packets < stream.frames and missing * self.time_base > 4 / self.rate:
                self.fault = f"it stops after {packets} of its {stream.frames} frames"


class StreamGoneError(ImageError):
    """The server answered that there is no such stream."""


def _open(source: Source) -> InputContainer:
    try:
        if source.kind == "video":
            return av.open(source.location, "r")
        if source.kind == "camera":
            return _open_camera(int(source.location))
        options = {"analyzeduration": "1000000"}
        if source.location.lower().startswith("rtsp"):
            options["rtsp_flags"] = "prefer_tcp"  # UDP loses packets, and whole runs of frames.
        return av.open(source.location, "r", container_options=options, timeout=SILENCE_SECONDS)
    except (av.FFmpegError, OSError) as error:
        fix = {
            "video": "Check that it is a whole video file",
            "camera": "Check that it is connected, and that no other program is using it",
            "stream": "Check the address, the user name and the password",
        }[source.kind]
        kind = StreamGoneError if isinstance(error, av.HTTPNotFoundError) else ImageError
        failure = kind(f"{source.name} cannot be opened: {_cause(error)}. {fix}.")
    # Raised out here so that PyAV's error, which quotes the whole address, is not attached.
    raise failure


def _open_camera(number: int) -> InputContainer:
    if sys.platform == "darwin":
        return av.open(f"{number}:none", "r", "avfoundation", options={"framerate": "30"})
    if sys.platform == "win32":
        devices = av.enumerate_input_devices("dshow")
        cameras = [device.name for device in devices if "video" in device.media_types]
        if number >= len(cameras):
            raise OSError(0, f"there are {len(cameras)} cameras, numbered from 0")
        return av.open(f"video={cameras[number]}", "r", "dshow")
    return av.open(f"/dev/video{number}", "r", "v4l2", timeout=SILENCE_SECONDS)


def _cause(error: av.FFmpegError | OSError) -> str:
    if isinstance(error, av.ExitError):
        return f"nothing came for {SILENCE_SECONDS:g} s"
    return error.strerror or type(error).__name__


def _fraction(ratio: av.AVRational | Fraction | int) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)
