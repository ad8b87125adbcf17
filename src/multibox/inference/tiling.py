"""Small objects in large images: detect in overlapping tiles, then join what the seams split.

Each tile, and the whole frame, is a *view*. The detector has already removed duplicates within a
view, so two boxes of one view are two objects however much they overlap: only boxes of different
views are ever joined. That is what keeps neighbours in a crowd apart.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from multibox.errors import ConfigError
from multibox.inference.detections import Detections
from multibox.inference.fitting import Floats, Pixels
from multibox.models.spec import MIN_TILE
from multibox.ssd.boxes import iou

Window = tuple[int, int, int, int]
Indices = NDArray[np.intp]

OVERLAP = 0.2
"""The least share of a tile that its neighbour also sees. What is smaller is whole in a tile."""
_SEAM_MARGIN = 0.015
"""A box that ends within this share of a tile from a seam is taken to be cut by it."""
_SAME_OBJECT_IOU = 0.5
_VIEWS_PER_CALL = 16
_OUTWARD = np.array([-1, -1, 1, 1], dtype=np.float32)


def tile_windows(size: tuple[int, int], tile: int) -> list[Window]:
    """The fewest evenly spaced tiles that cover a `(width, height)` image, as pixel xyxy."""
    if tile < MIN_TILE:
        raise ConfigError(
            f"A tile of {tile} pixels is too small. Give its side, {MIN_TILE} or more, such as 640."
        )
    columns, rows = (_spans(length, tile) for length in size)
    return [(x1, y1, x2, y2) for y1, y2 in rows for x1, x2 in columns]


def _spans(length: int, tile: int) -> list[tuple[int, int]]:
    if length <= tile:
        return [(0, length)]
    steps = math.ceil((length - tile) / int(tile * (1 - OVERLAP)))
    starts = ((length - tile) * step // steps for step in range(steps + 1))
    return [(start, start + tile) for start in starts]


def detect_tiled(
    run: Callable[[list[Pixels]], list[Detections]], pixels: Pixels, tile: int
) -> Detections:
    """Detect in each tile at native resolution, and in the whole frame for large objects.

    Args:
        run: Detects in RGB arrays, each result in the pixels of its own array.
        pixels: uint8 RGB `[H, W, 3]`, at full size.
    """
    height, width = pixels.shape[:2]
    windows = tile_windows((width, height), tile)
    if len(windows) == 1:
        return run([pixels])[0]
    windows.append((0, 0, width, height))
    found: list[Detections] = []
    for first in range(0, len(windows), _VIEWS_PER_CALL):
        group = windows[first : first + _VIEWS_PER_CALL]
        found += run([pixels[y1:y2, x1:x2] for x1, y1, x2, y2 in group])
    # What fits in the overlap is whole, and far sharper, in some tile.
    frame = found[-1]
    found[-1] = frame[(frame.boxes[:, 2:] - frame.boxes[:, :2]).max(axis=1) > tile * OVERLAP]
    return _merge(found, np.array(windows, dtype=np.float32), margin=tile * _SEAM_MARGIN)


def _merge(found: list[Detections], windows: Floats, *, margin: float) -> Detections:
    """One box per object, from each view's detections. The last view is the whole frame."""
    views = np.repeat(np.arange(len(found)), [len(each) for each in found])
    boxes = np.concatenate([each.boxes for each in found]) + windows[views][:, [0, 1, 0, 1]]
    scores = np.concatenate([each.scores for each in found])
    classes = np.concatenate([each.class_indices for each in found])

    # A view's edges, with those on the image's border moved out of reach, since they cut nothing.
    seams = np.where(windows == windows[-1], _OUTWARD * np.inf, windows)
    is_cut = (seams[views] - boxes) * _OUTWARD < margin  # [N, 4]
    horizons = np.where(is_cut, seams[views], _OUTWARD * np.inf)
    is_piece = is_cut.any(axis=1)

    # A piece that lies well inside another tile says nothing new, and is often misread.
    kept = np.ones(len(boxes), dtype=bool)
    meetings = list(_meetings(boxes, views, windows))
    for first, second, in_first, in_second in meetings:
        if second < len(windows) - 1:
            for members, other in ((in_first, second), (in_second, first)):
                is_inside = ((seams[other] - boxes[members]) * _OUTWARD > 2 * margin).all(axis=1)
                kept[members[is_inside & is_piece[members]]] = False

    candidates = [np.empty((2, 0), dtype=np.intp)]
    for _, _, in_first, in_second in meetings:
        a, b = in_first[kept[in_first]], in_second[kept[in_second]]
        rows, columns = np.nonzero((classes[a, None] == classes[b]) & _touch(boxes[a], boxes[b]))
        candidates.append(np.stack([a[rows], b[columns]]))
    a, b = np.concatenate(candidates, axis=1)
    # Two boxes can only be compared on the part of the image where both were free to extend.
    agreement = iou(_crop(boxes[a], horizons[b]), _crop(boxes[b], horizons[a]))
    order = np.argsort(-(agreement**4) * scores[a] * scores[b], kind="stable")
    order = order[agreement[order] > _SAME_OBJECT_IOU]
    objects = _link(a[order], b[order], views)

    boxes, leaders = _outline(boxes, scores, objects, is_piece)
    leaders = leaders[kept[leaders]]
    return Detections(
        boxes=boxes[objects[leaders]],
        scores=scores[leaders],
        class_indices=classes[leaders],
        classes=found[-1].classes,
        size=found[-1].size,
    )


def _meetings(
    boxes: Floats, views: Indices, windows: Floats
) -> Iterator[tuple[int, int, Indices, Indices]]:
    """Each pair of overlapping views, with the boxes of each that reach into the other."""
    members = np.split(np.arange(len(views)), np.searchsorted(views, np.arange(1, len(windows))))

    def reaching(view: int, other: int) -> Indices:
        return members[view][_touch(boxes[members[view]], windows[other, None])[:, 0]]

    for first, second in np.argwhere(np.triu(_touch(windows, windows), k=1)).tolist():
        if len(members[first]) or len(members[second]):
            yield first, second, reaching(first, second), reaching(second, first)


def _link(firsts: Indices, seconds: Indices, views: Indices) -> Indices:
    """Number the objects: join pairs in the order given, but never two boxes of one view."""
    parents = list(range(len(views)))
    seen_in = [1 << view for view in views.tolist()]

    def root(index: int) -> int:
        while parents[index] != index:
            index = parents[index]
        return index

    for first, second in zip(firsts.tolist(), seconds.tolist(), strict=True):
        first, second = root(first), root(second)
        if not seen_in[first] & seen_in[second]:
            parents[second] = first
            seen_in[first] |= seen_in[second]
    return np.array([root(index) for index in range(len(views))], dtype=np.intp)


def _outline(
    boxes: Floats, scores: Floats, objects: Indices, is_piece: NDArray[np.bool_]
) -> tuple[Floats, Indices]:
    """Each object's box, by its number, and each object's best detection, best first.

    The box is the best uncut one or, failing that, the hull of the pieces. Detections far weaker
    than the object's best have no say, since a low threshold lets through much noise.
    """
    ranked = np.argsort(-scores, kind="stable")
    best = np.zeros_like(scores)
    np.maximum.at(best, objects, scores)
    trusted = ranked[scores[ranked] >= best[objects[ranked]] / 2]

    reach = np.full_like(boxes, -np.inf)
    np.maximum.at(reach, objects[trusted], boxes[trusted] * _OUTWARD)
    outlines = reach * _OUTWARD
    whole = trusted[~is_piece[trusted]]
    numbers, first_whole = np.unique(objects[whole], return_index=True)
    outlines[numbers] = boxes[whole[first_whole]]
    return outlines, ranked[np.sort(np.unique(objects[ranked], return_index=True)[1])]


def _touch(first: Floats, second: Floats) -> NDArray[np.bool_]:
    """Whether each of `[N, 4]` overlaps each of `[M, 4]`, as `[N, M]`."""
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = first.T[..., None], second.T
    return (ax1 < bx2) & (bx1 < ax2) & (ay1 < by2) & (by1 < ay2)


def _crop(boxes: Floats, windows: Floats) -> Floats:
    return np.minimum(boxes * _OUTWARD, windows * _OUTWARD) * _OUTWARD
