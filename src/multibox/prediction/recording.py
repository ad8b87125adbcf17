"""The drawn copy of a video, as H.264 in MP4."""

import math
from fractions import Fraction
from pathlib import Path

import av
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter
from PIL import Image

from multibox.prediction.live import CLOCK_TICK
from multibox.prediction.video import Frame, Video

# Written in fragments, so that the file plays even if the process is killed; closing it makes it
# an ordinary MP4.
_MUXING = {"movflags": "hybrid_fragmented", "frag_duration": "1000000", "flush_packets": "1"}
_ENCODING = {"preset": "superfast", "crf": "20", "bf": "0"}


class Recording:
    """Frames are stored upright, at their own times, and at the size of the first."""

    def __init__(self, path: Path, video: Video) -> None:
        self.path = path
        self._video = video
        self._container = av.open(str(path.absolute()), "w", "mp4", container_options=_MUXING)
        self._stream: av.VideoStream | None = None
        self._to_yuv = VideoReformatter()
        self._tick = _tick(video)
        self._last_stamp = -1

    def add(self, frame: Frame, image: Image.Image) -> None:
        """Append `image`, to be shown at the time of `frame`."""
        # H.264 as players know it needs even sides; cropping beyond the edge adds a black line.
        width, height = (side + side % 2 for side in image.size)
        stream = self._stream = self._stream or self._start(width, height, frame)
        if image.size != (width, height):
            image = image.crop((0, 0, width, height))
        drawn = self._to_yuv.reformat(
            av.VideoFrame.from_image(image),
            stream.codec_context.width,
            stream.codec_context.height,
            "yuv420p",
            dst_colorspace=Colorspace.ITU709,
            dst_color_range=ColorRange.MPEG,
            threads=1,
        )
        self._last_stamp = max(round(frame.time / self._tick), self._last_stamp + 1)
        drawn.pts, drawn.time_base = self._last_stamp, self._tick
        drawn.duration = round(1 / (self._video.rate * self._tick))
        self._container.mux(stream.encode(drawn))

    def close(self) -> None:
        with self._container:
            if self._stream is not None:
                self._container.mux(self._stream.encode(None))
        if self._last_stamp < 0:
            self.path.unlink()

    def _start(self, width: int, height: int, first: Frame) -> av.VideoStream:
        stream = self._container.add_stream("h264", self._video.rate, _ENCODING)
        context, aspect = stream.codec_context, self._video.pixel_aspect
        context.width, context.height, context.pix_fmt = width, height, "yuv420p"
        context.time_base = stream.time_base = self._tick
        context.sample_aspect_ratio = Fraction(1) / aspect if first.turn.transpose else aspect
        context.colorspace, context.color_range = Colorspace.ITU709, ColorRange.MPEG
        context.thread_type = "AUTO"
        return stream


def _tick(video: Video) -> Fraction:
    """A unit of time in which both the source's timestamps and its frame rate are exact."""
    source_tick = CLOCK_TICK if video.is_live else video.time_base
    per_second = math.lcm(source_tick.denominator, video.rate.numerator)
    return Fraction(1, per_second) if per_second <= 1_000_000 else source_tick
