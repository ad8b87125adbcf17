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
    """Put `rows` right and return those worth keeping. `entry` indexes `entries` and `scans`."""
    owner = rows["entry"].astype(np.intp)
    saved, names = rows["box"], list(draft.labels)

    def report(mask: _Mask | np.bool_, kind: str, text: str) -> None:
        for index in np.flatnonzero(mask).tolist():
            entry = entries[owner[index]]
            numbers = ", ".join(f"{value:g}" for value in saved[index])
            what = f"{box_place(entry, rows['line'][index])} ({names[int(rows['label'][index])]}"
            draft.report(entry.label_file, kind, f"{what}, corners {numbers}) {text}.")

    # [corner, x or y, box]: with the boxes along the last axis, NumPy is several times as fast.
    corners = saved.T.copy().reshape(2, 2, -1)
    unreadable = ~((corners > -1e9) & (corners < 1e9)).all(axis=(0, 1))
    report(unreadable, "unreadable box", "lacks a usable number, so it is dropped")
    corners[..., unreadable] = 0

    relative = np.array([entry.relative for entry in entries], bool)
    wild = relative[owner] & ((corners < -0.5) | (corners > 1.5)).any(axis=(0, 1))
    report(wild, "unreadable box", "is not in fractions of the image, 0 to 1, so it is dropped")
    keep = ~(unreadable | wild)
    for index in set(owner[~keep].tolist()):
        entries[index].damaged = True

    swapped = keep & (corners[0] > corners[1]).any(axis=0)
    _suggest_sizes(draft, entries, owner, swapped)
    report(swapped, "reversed box", "has its corners reversed, so they are swapped")
    corners[..., swapped] = np.sort(corners[..., swapped], axis=0)

    sizes = np.array([scan.size for scan in scans], float).reshape(-1, 2).T.copy()
    frames, orientations = _frames(draft, entries, scans, sizes, owner, corners)
    frames[:, relative] = 1
    for orientation in set(orientations.tolist()) - {1}:
        chosen = orientations[owner] == orientation
        fractions = corners[..., chosen] / frames[:, owner[chosen]]
        corners[..., chosen] = _turn_upright(fractions, orientation)
    frames[:, orientations != 1] = 1
    corners *= (sizes / frames).take(owner, axis=1)

    flat = keep & (corners[1] - corners[0] < MIN_SIDE).any(axis=0)
    report(flat, "box without area", "has no area, so it is dropped")
    limits = sizes.take(owner, axis=1)
    overshoots = (corners[0] < -SILENT_OVERSHOOT) | (corners[1] > limits + SILENT_OVERSHOOT)
    sides = np.diff(corners.clip(0, limits, out=corners), axis=0)[0]
    outside = keep & ~flat & (sides < MIN_SIDE).any(axis=0)
    report(outside, "box outside its image", "lies outside the image, so it is dropped")
    keep &= ~(flat | outside)
    clipped = keep & overshoots.any(axis=0)
    report(clipped, "box past the edge", "reaches past the image's edge, so it is clipped")

    rows["box"], stated = corners.reshape(4, -1).T, rows["area"].copy()
    has_area = (stated > 0) & (stated < 1e18) & (frames == sizes).all(axis=0)[owner]
    rows["area"] = np.where(has_area, stated, sides[0] * sides[1])
    return rows if keep.all() else rows.compress(keep)


def _frames(
    draft: Draft,
    entries: Sequence[Entry],
    scans: Sequence[Scan],
    sizes: np.ndarray,
    owner: NDArray[np.intp],
    corners: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Per image: the size its boxes are measured in, and the EXIF turn that they still need."""
    frames = sizes.copy()
    orientations = np.ones(len(entries), int)
    misstated, resized = {}, []
    for index, (entry, scan) in enumerate(zip(entries, scans, strict=True)):
        if entry.size is None or entry.size == scan.size:
            continue
        width, height = entry.size
        if entry.size == turned(scan.size, scan.orientation):
            frames[:, index], orientations[index] = entry.size, scan.orientation
            outcome = "It was labelled without its EXIF rotation, so its boxes are turned with it."
        else:
            outcome = "The image's own size is used, and the boxes are taken as they are."
            if 0 < width * height < 1e18 and not entry.relative:
                skew = width * scan.size[1] / (height * scan.size[0])
                resized += [index] * (width > scan.size[0] and abs(skew - 1) < 0.01)
        misstated[index] = outcome

    # A wrong size alone may be a tool's slip. Boxes that need it show that the images were shrunk.
    suspects = np.bincount(resized, minlength=len(entries))[owner] > 0
    if (corners[1][:, suspects] > frames[:, owner[suspects]] * 1.02 + SILENT_OVERSHOOT).any():
        for index in resized:
            frames[:, index] = entries[index].size
            misstated[index] = "It was shrunk after labelling, so its boxes are scaled to match."

    for index, outcome in misstated.items():
        entry, (width, height) = entries[index], scans[index].size
        stated = "x".join(f"{side:g}" for side in entry.size or ())
        message = f"It gives the size {stated} for {entry.reference}, which is {width}x{height}."
        draft.report(entry.label_file, "wrong image size", f"{message} {outcome}")
    return frames, orientations


def _turn_upright(fractions: np.ndarray, orientation: int) -> np.ndarray:
    """Move corners, 0 to 1, as an EXIF orientation that swaps the sides moves the pixels."""
    mirrored = np.array([[orientation in (6, 7)], [orientation in (7, 8)]])
    return np.sort(np.where(mirrored, 1 - fractions[:, ::-1], fractions[:, ::-1]), axis=0)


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
