"""Pictures of one white box on black, and an engine that finds it."""

from fractions import Fraction

import av
import numpy as np
from PIL import Image

from multibox.inference.engine import Engine, Found
from multibox.models.presets import preset_spec


class BrightBoxEngine(Engine):
    name, workers = "bright", 2
    spec = preset_spec("nano", ["box"], size=(64, 64))

    def run(self, images, fits, threshold, *, busy):
        return [self.find(image.min(axis=2) > 128) for image in images]

    def find(self, is_bright):
        ys, xs = np.nonzero(is_bright)
        box = [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1] if len(xs) else [0] * 4
        box = np.float32([box]) / np.float32(is_bright.shape[::-1] * 2)
        return Found(box, np.float32([0.9 if len(xs) else 0]), np.int64([0]))


def scene(box=(32, 48, 64, 80), size=(128, 96)):
    pixels = np.zeros((size[1], size[0], 3), np.uint8)
    pixels[box[1] : box[3], box[0] : box[2]] = 255
    return pixels


def write_image(path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(scene(**options)).save(path)
    return path


def write_video(
    file, stamps=range(12), *, rate=25, size=(128, 96), turn=None, form=None, muxing=None, key=250
):
    """The box starts 8 pixels from the left and moves right by 4 each frame."""
    with av.open(file, "w", form, container_options=muxing or {}) as container:
        options = {"preset": "ultrafast", "crf": "10", "g": str(key)}
        stream = container.add_stream("h264", Fraction(rate), options)
        context = stream.codec_context
        context.width, context.height = size
        context.pix_fmt = "yuv444p" if size[0] % 2 else "yuv420p"
        if turn:
            stream.set_display_rotation(*turn)
        for number, stamp in enumerate(stamps):
            left = 8 + 4 * (number % 20)
            frame = av.VideoFrame.from_ndarray(scene((left, 56, left + 24, 88), size))
            frame.pts = stamp
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return file


def read_video(path):
    """The frame rate, and each frame's exact time and pixels."""
    with av.open(path) as container:
        stream = container.streams.video[0]
        frames = list(container.decode(stream))
        times = [frame.pts * frame.time_base for frame in frames]
        return stream.average_rate, times, [frame.to_ndarray(format="rgb24") for frame in frames]
