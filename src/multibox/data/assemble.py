"""From a draft to a data set: each image once, whole, in one split, with sound boxes."""

import difflib
import re
import unicodedata

import numpy as np

from multibox.data.claims import settle_claims
from multibox.data.dataset import SPLITS, Dataset, counted
from multibox.data.draft import Draft, Entry
from multibox.data.files import FileFault
from multibox.data.names import is_background
from multibox.data.repair import repair_boxes
from multibox.data.samples import OBJECT, Samples, StoredImage
from multibox.data.scan_cache import scan_images
from multibox.errors import DatasetError

MAX_BOXES_PER_IMAGE = 100_000


def assemble(draft: Draft, *, format: str, source: str) -> Dataset:
    claims = settle_claims(draft)
    images, scans, chosen = [], [], []
    for (location, indices), scan in zip(claims.items(), scan_images(list(claims)), strict=True):
        if scan.fault:
            draft.report(str(location), "unreadable image", f"{scan.fault} It is left out.")
            continue
        images.append(StoredImage(location, scan.size, scan.digest, draft.entries[indices[0]].id))
        scans.append(scan)
        chosen.append(indices)
    entries = [draft.entries[indices[0]] for indices in chosen]
    rows = _rows_of(draft, chosen)
    saved = _boxes_per_entry(rows, entries)
    rows = repair_boxes(draft, entries, scans, rows)
    usable = _usable(draft, entries, saved, _boxes_per_entry(rows, entries))
    if not usable:
        causes = "".join(f"\n  {problem}" for problem in draft.problems[:5])
        raise DatasetError(
            f"{source} has no usable labelled image. Its labels must name images that are in its "
            f"folder, and be readable.{causes}"
        )

    classes = _classes(draft, entries, rows)
    objects = np.zeros(len(rows), OBJECT)
    position = {name: index for index, name in enumerate(classes)}
    dense = np.array([position.get(name, -1) for name in draft.labels], np.int32)
    objects["image"], objects["label"] = rows["entry"], dense[rows["label"].astype(np.intp)]
    objects["box"], objects["area"], objects["crowd"] = rows["box"], rows["area"], rows["crowd"]
    objects["difficult"] = rows["difficult"] > rows["crowd"]
    everything = Samples(images, objects)
    members = {
        name: [i for i in usable if (entries[i].split or "train") == name] for name in SPLITS
    }
    splits = {name: everything.take(indices) for name, indices in members.items() if indices}
    _report_copies(draft, splits)

    ids = [id for name in classes if (id := draft.declared.get(name)) is not None]
    class_ids = tuple(ids) if ids and len(set(ids)) == len(classes) else None
    return Dataset(format, classes, class_ids, splits, tuple(dict.fromkeys(draft.problems)))


def _rows_of(draft: Draft, chosen: list[list[int]]) -> np.ndarray:
    """The boxes of each group of entries, in the groups' order and numbered by it."""
    position = np.full(len(draft.entries), -1)
    numbers = [number for number, indices in enumerate(chosen) for _ in indices]
    position[[index for indices in chosen for index in indices]] = numbers
    owner = position[draft.rows["entry"].astype(np.intp)]
    order = np.argsort(owner, kind="stable")[np.count_nonzero(owner < 0) :]
    rows = draft.rows.take(order)
    rows["entry"] = owner[order]
    return rows


def _boxes_per_entry(rows: np.ndarray, entries: list[Entry]) -> list[int]:
    counts = np.bincount(rows["entry"].astype(np.intp), minlength=len(entries))
    if counts.max(initial=0) > MAX_BOXES_PER_IMAGE:
        entry = entries[counts.argmax()]
        raise FileFault(
            entry.label_file,
            f"{entry.reference} has {counts.max():,} boxes, over the limit of "
            f"{MAX_BOXES_PER_IMAGE:,} for one image. Cut the image up.",
        )
    return counts.tolist()


def _usable(draft: Draft, entries: list[Entry], saved: list[int], kept: list[int]) -> list[int]:
    usable = []
    for index, entry in enumerate(entries):
        if not kept[index] and entry.damaged:
            message = f"No box of {entry.reference} could be read, so the image is left out."
            draft.report(entry.label_file, "image without a readable box", message)
            continue
        if saved[index] and not kept[index]:
            message = f"{entry.reference} has no box left, so it counts as a background image."
            draft.report(entry.label_file, "image left without boxes", message)
        usable.append(index)
    return usable


def _classes(draft: Draft, entries: list[Entry], rows: np.ndarray) -> tuple[str, ...]:
    """The listed classes in their order, then any others by name."""
    names = list(draft.labels)
    labels, first = rows["label"].astype(np.intp), np.full(len(names), len(rows))
    np.minimum.at(first, labels, np.arange(len(rows)))
    uses = {
        names[label]: (entries[int(rows["entry"][first[label]])].label_file, count)
        for label, count in enumerate(np.bincount(labels).tolist())
        if count
    }
    listed = [name for name in draft.declared if name in uses or not is_background(name)]
    others = sorted(uses.keys() - set(listed), key=_natural_order)
    for name in others if listed else ():
        file, count = uses[name]
        nearest = difflib.get_close_matches(name, listed, n=1) if len(others) < 100 else []
        hint = f" If it means {nearest[0]!r}, rename it." if nearest else ""
        message = f"The class {name!r} ({counted(count, 'box')}) is not in the list of classes."
        draft.report(file, "unlisted class", f"{message} It is kept as a class of its own.{hint}")
    spellings: dict[str, str] = {}
    for name in listed + others:
        bare = re.sub(r"[\s._-]", "", unicodedata.normalize("NFKC", name).casefold())
        twin = spellings.setdefault(bare, name)
        if twin != name and (use := uses.get(name) or uses.get(twin)):
            draft.report(
                use[0],
                "similar class names",
                f"The classes {twin!r} and {name!r} differ only in letter case, spaces or "
                "punctuation. They are kept apart; rename one if they are the same.",
            )
    return (*listed, *others)


def _natural_order(name: str) -> tuple[int, str]:
    return (len(name) if name.isdecimal() else 1 << 30, name)


def _report_copies(draft: Draft, splits: dict[str, Samples]) -> None:
    seen: dict[str, tuple[str, StoredImage]] = {}
    for name, split in splits.items():
        for image in split.images:
            first_split, first = seen.setdefault(image.digest, (name, image))
            if first_split != name:
                draft.report(
                    str(image.location),
                    "image duplicated across splits",
                    f"This {name} image is a duplicate of {first.location} in {first_split}, which "
                    f"flatters {name} scores. Both are kept; remove one.",
                )
