"""From boxes as saved to boxes that can be trained on: in upright pixels, inside, with area."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from multibox.data.draft import Draft, Entry, box_place
from multibox.data.images import turned
from multibox.data.scan import Scan

MIN_SIDE = 0.1
"""In pixels. A thinner box is a slip of the mouse, or rounding."""
SILENT_OVERSHOOT = 1.0
"""In pixels. Tools disagree by this much on where an image ends."""

_Mask = NDArray[np.bool_]


def repair_boxes(
    draft: Draft, entries: Sequence[Entry], scans: Sequence[Scan], rows: np.ndarray
) -> np.ndarray:
    """Return the `rows` worth keeping, put right. Their `entry` indexes `entries` and `scans`."""
    owner = rows["entry"].astype(np.intp)
    saved, names = rows["box"], list(draft.labels)

    def report(mask: _Mask, kind: str, text: str) -> None:
        for index in np.flatnonzero(mask).tolist():
            entry = entries[owner[index]]
            corners = ", ".join(f"{value:g}" for value in saved[index])
            what = f"{box_place(entry, rows['line'][index])} ({names[int(rows['label'][index])]}"
            draft.report(entry.label_file, kind, f"{what}, corners {corners}) {text}.")

    unreadable = ~(np.abs(saved) < 1e9).all(axis=1)
    report(unreadable, "unreadable box", "lacks a usable number, so it is dropped")
    boxes = np.where(unreadable[:, None], 0, saved)

    relative = np.array([entry.relative for entry in entries], bool)[owner]
    wild = relative & ((boxes < -0.5) | (boxes > 1.5)).any(axis=1)
    report(wild, "unreadable box", "is not in fractions of the image, 0 to 1, so it is dropped")
    keep = ~(unreadable | wild)
    for index in set(owner[~keep].tolist()):
        entries[index].damaged = True

    swapped = keep & (boxes[:, :2] > boxes[:, 2:]).any(axis=1)
    _suggest_sizes(draft, entries, owner, swapped)
    report(swapped, "reversed box", "has its corners reversed, so they are swapped")
    boxes = _ordered(boxes)

    sizes = np.array([scan.size for scan in scans], float).reshape(-1, 2)
    frames, orientations = _frames(draft, entries, scans, owner, boxes)
    for orientation in set(orientations.tolist()) - {1}:
        chosen = orientations[owner] == orientation
        fractions = boxes[chosen] / np.tile(frames[owner[chosen]], 2)
        boxes[chosen] = _turn_upright(fractions, orientation)
    frames[orientations != 1] = 1
    boxes *= np.tile(sizes / frames, 2)[owner]

    flat = keep & (boxes[:, 2:] - boxes[:, :2] < MIN_SIDE).any(axis=1)
    report(flat, "box without area", "has no area, so it is dropped")
    clipped = boxes.clip(0, np.tile(sizes, 2)[owner])
    outside = keep & ~flat & (clipped[:, 2:] - clipped[:, :2] < MIN_SIDE).any(axis=1)
    report(outside, "box outside its image", "lies outside the image, so it is dropped")
    keep &= ~(flat | outside)
    overshoots = keep & (np.abs(clipped - boxes) > SILENT_OVERSHOOT).any(axis=1)
    report(overshoots, "box past the edge", "reaches past the image's edge, so it is clipped")

    kept = rows.compress(keep)
    kept["box"] = clipped[keep]
    box_area = (clipped[keep, 2:] - clipped[keep, :2]).prod(axis=1)
    has_area = (
        (kept["area"] > 0) & (kept["area"] < 1e18) & (frames == sizes).all(axis=1)[owner[keep]]
    )
    kept["area"] = np.where(has_area, kept["area"], box_area)
    return kept


def _frames(
    draft: Draft,
    entries: Sequence[Entry],
    scans: Sequence[Scan],
    owner: NDArray[np.intp],
    boxes: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Per image: the size its boxes are measured in, and the EXIF turn that they still need."""
    frames = np.array([scan.size for scan in scans], float).reshape(-1, 2)
    orientations = np.ones(len(entries), int)
    misstated, resized = {}, []
    for index, (entry, scan) in enumerate(zip(entries, scans, strict=True)):
        if entry.size is None or entry.size == scan.size:
            continue
        width, height = entry.size
        if entry.size == turned(scan.size, scan.orientation):
            frames[index], orientations[index] = entry.size, scan.orientation
            outcome = "It was labelled without its EXIF rotation, so its boxes are turned with it."
        else:
            outcome = "The image's own size is used, and the boxes are taken as they are."
            if 0 < width * height < 1e18 and not entry.relative:
                skew = width * scan.size[1] / (height * scan.size[0])
                resized += [index] * (width > scan.size[0] and abs(skew - 1) < 0.01)
        misstated[index] = outcome

    # A wrong size alone may be a tool's slip. Boxes that need it show that the images were shrunk.
    suspects = np.bincount(resized, minlength=len(entries))[owner] > 0
    if (boxes[suspects, 2:] > frames[owner[suspects]] * 1.02 + SILENT_OVERSHOOT).any():
        for index in resized:
            frames[index] = entries[index].size
            misstated[index] = "It was shrunk after labelling, so its boxes are scaled to match."

    for index, outcome in misstated.items():
        entry, (width, height) = entries[index], scans[index].size
        stated = "x".join(f"{side:g}" for side in entry.size or ())
        message = f"It gives the size {stated} for {entry.reference}, which is {width}x{height}."
        draft.report(entry.label_file, "wrong image size", f"{message} {outcome}")
    frames[np.array([entry.relative for entry in entries], bool)] = 1
    return frames, orientations


def _turn_upright(fractions: np.ndarray, orientation: int) -> np.ndarray:
    """Move xyxy boxes, 0 to 1, as an EXIF orientation that swaps the sides moves the pixels."""
    boxes = fractions[:, [1, 0, 3, 2]]
    if orientation in (6, 7):
        boxes[:, 0::2] = 1 - boxes[:, 0::2]
    if orientation in (7, 8):
        boxes[:, 1::2] = 1 - boxes[:, 1::2]
    return _ordered(boxes)


def _ordered(boxes: np.ndarray) -> np.ndarray:
    first, second = boxes[:, :2], boxes[:, 2:]
    return np.hstack([np.minimum(first, second), np.maximum(first, second)])


def _suggest_sizes(
    draft: Draft, entries: Sequence[Entry], owner: NDArray[np.intp], swapped: _Mask
) -> None:
    if swapped.sum() > max(len(swapped) / 2, 1):
        draft.report(
            entries[owner[swapped.argmax()]].label_file,
            "most boxes reversed",
            f"{swapped.sum():,} of the set's {len(swapped):,} boxes have reversed corners. They "
            "are swapped, but are probably x, y, width, height (x,y,w,h) saved as corners, or the "
            "other way round: correct the program that wrote them before you train.",
        )
