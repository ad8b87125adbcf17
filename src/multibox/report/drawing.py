"""Boxes and their labels, drawn on a copy of the image."""

import colorsys
import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from multibox.inference.detections import Detections
from multibox.report.lettering import lettering, line_height

Color = tuple[int, int, int]

_PALETTE: tuple[Color, ...] = (
    (255, 71, 87),
    (30, 136, 255),
    (255, 196, 0),
    (0, 208, 132),
    (168, 85, 247),
    (255, 133, 27),
    (0, 214, 230),
    (255, 92, 200),
    (174, 228, 40),
    (88, 80, 236),
    (176, 108, 60),
    (0, 137, 123),
)
_GOLDEN_TURN = (math.sqrt(5) - 1) / 2
_CROWD = 15
"""Past this many boxes, lines and text shrink so that the picture still shows."""


def class_color(index: int) -> Color:
    """The RGB colour of a class: the same in every image, frame and chart."""
    if index < len(_PALETTE):
        return _PALETTE[index]
    # Steps of the golden angle keep any run of classes far apart in hue.
    shade = ((0.85, 1.0), (0.5, 1.0), (0.9, 0.72))[index % 3]
    red, green, blue = colorsys.hsv_to_rgb(index * _GOLDEN_TURN % 1, *shade)
    return round(red * 255), round(green * 255), round(blue * 255)


def draw(pixels: NDArray[np.uint8], detections: Detections, *, scores: bool = True) -> Image.Image:
    """Draw every box, and as many labels as fit without covering one another.

    Args:
        pixels: uint8 RGB `[h, w, 3]`: the image of `detections`, or a resized copy of it.
        scores: Write each score after its class name. Turn it off to draw the truth.
    """
    image = Image.fromarray(pixels)
    pen = ImageDraw.Draw(image)
    unit = math.sqrt(image.width * image.height) * (0.75 if len(detections) > _CROWD else 1)
    line, text_size = max(1, round(unit / 230)), max(10, round(8 + unit / 80), round(unit / 48))

    extent = np.array(image.size * 2)
    boxes = (detections.boxes * (extent / (detections.size * 2))).round().astype(int)
    boxes[:, :2] = boxes[:, :2].clip(0, extent[:2] - 1)
    boxes[:, 2:] = boxes[:, 2:].clip(boxes[:, :2] + 1, extent[2:])
    ranked = np.argsort(-detections.scores, kind="stable")
    classes = detections.class_indices.tolist()
    is_small_object = np.zeros((image.height, image.width), dtype=bool)
    for index in ranked[::-1]:
        x1, y1, x2, y2 = boxes[index].tolist()
        # A line is drawn inwards, and would fill the box of a tiny object.
        width = max(1, min(line, min(x2 - x1, y2 - y1) // 6))
        pen.rectangle((x1, y1, x2 - 1, y2 - 1), outline=class_color(classes[index]), width=width)
        if y2 - y1 < 3 * line_height(text_size):
            is_small_object[y1:y2, x1:x2] = True

    # Each class's best box is labelled first, so that every colour is explained.
    is_best_of_class = np.zeros(len(ranked), dtype=bool)
    is_best_of_class[np.unique(detections.class_indices[ranked], return_index=True)[1]] = True
    is_taken = np.zeros_like(is_small_object)
    padding = text_size // 3
    for index in [*ranked[is_best_of_class], *ranked[~is_best_of_class]]:
        words = [lettering(detections.classes[classes[index]], text_size)]
        if scores:
            words.append(lettering(f"{detections.scores[index]:.2f}", text_size))
        size = sum(word.width + padding for word in words) + padding, line_height(text_size)
        corner = _claim_place(boxes[index].tolist(), size, is_taken, is_small_object)
        if corner is not None:
            x, y = corner
            color = class_color(classes[index])
            pen.rectangle((x, y, x + size[0] - 1, y + size[1] - 1), fill=color)
            for word in words:
                image.paste(_ink_on(color), (x + padding, y), word)
                x += padding + word.width
    return image


def _claim_place(
    box: list[int], size: tuple[int, int], is_taken: NDArray[np.bool_], is_object: NDArray[np.bool_]
) -> tuple[int, int] | None:
    """The top-left corner of the free place on the box's edge that hides the least, if any."""
    x1, y1, x2, y2 = box
    width, height = size
    image_height, image_width = is_taken.shape
    rows = [y1 - height, y2]
    if y2 - y1 >= 2 * height:  # A label goes inside only a box that it cannot hide.
        rows = [y1 - height, y1, y2, y2 - height]
    rows = [y for y in rows if 0 <= y <= image_height - height] or [0]
    columns = [max(0, min(x, image_width - width)) for x in (x1, x2 - width)]
    places = {(x, y): np.s_[y : y + height, x : x + width] for y in rows for x in columns}
    free = [corner for corner, place in places.items() if not is_taken[place].any()]
    if not free:
        return None
    corner = min(free, key=lambda corner: np.count_nonzero(is_object[places[corner]]))
    is_taken[places[corner]] = True
    return corner


def _ink_on(color: Color) -> Color:
    red, green, blue = color
    return (16, 18, 24) if 0.299 * red + 0.587 * green + 0.114 * blue > 130 else (255, 255, 255)
