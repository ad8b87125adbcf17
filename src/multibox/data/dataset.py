"""A data set: its classes, its splits, and what was wrong with its files."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from multibox.data.samples import Sample, Samples

__all__ = ["Dataset", "Problem", "Sample", "Samples"]

SPLITS = ("train", "val", "test")
VALIDATION_SHARE = 0.2
MAX_VALIDATION_IMAGES = 1000


@dataclass(frozen=True, slots=True)
class Problem:
    file: str
    message: str
    """What is wrong, and what is done about it."""
    kind: str = ""
    """A few words that problems of one sort share."""

    def __str__(self) -> str:
        # File and class names are users' text, and must not reach a terminal as control codes.
        line = f"{self.file}: {self.message}"
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)


@dataclass(frozen=True, eq=False)
class Dataset:
    format: str
    """`voc`, `coco`, `yolo`, `cvat`, `csv` or `lmdb`; several are joined with `+`."""
    classes: tuple[str, ...]
    class_ids: tuple[int, ...] | None
    """The ids that the files give the classes, where they give any."""
    splits: dict[str, Samples]
    """Those of `train`, `val` and `test` that have images. Data with no splits is all `train`."""
    problems: tuple[Problem, ...] = ()
    held_out_from: str | None = None
    """The split that `with_validation` divided, if it had to."""

    @property
    def class_counts(self) -> dict[str, dict[str, int]]:
        """Boxes by class, then by split."""
        counts = {
            name: np.bincount(split.objects["label"], minlength=len(self.classes)).tolist()
            for name, split in self.splits.items()
        }
        return {
            name: {s: n[index] for s, n in counts.items()}
            for index, name in enumerate(self.classes)
        }

    @property
    def split_counts(self) -> dict[str, dict[str, int]]:
        return {
            name: {
                "images": len(split),
                "boxes": len(split.objects),
                "background": int((split.counts == 0).sum()),
                "difficult": int(split.objects["difficult"].sum()),
                "crowd": int(split.objects["crowd"].sum()),
            }
            for name, split in self.splits.items()
        }

    def with_validation(self) -> "Dataset":
        """This data set with both `train` and `val`, holding out part of `train` if need be.

        The choice follows the images' bytes alone. So it is the same on every machine, copies of an
        image stay on one side, and adding images moves few of the others.
        """
        if "train" in self.splits and "val" in self.splits:
            return self
        source = next(name for name in SPLITS if name in self.splits)
        pool = self.splits[source]
        held = _hold_out(pool)
        problems = self.problems
        if held.any():
            train, val = pool.take(np.flatnonzero(~held)), pool.take(np.flatnonzero(held))
        else:
            train = val = pool
            message = "Too few images to hold any out: scores are measured on the training images."
            problems += (Problem(str(pool.images[0].location), message, "no validation images"),)
        others = {name: split for name, split in self.splits.items() if name != source}
        splits = {"train": train, "val": val, **others}
        return replace(self, splits=splits, problems=problems, held_out_from=source)

    def summary(self) -> str:
        """A few lines on what was found, with one example of each kind of problem."""
        names = ", ".join(self.classes[:10]) + (", ..." if len(self.classes) > 10 else "")
        lines = [f"{self.format} data with {counted(len(self.classes), 'class')}: {names}"]
        for name, split in self.splits.items():
            line = f"  {name}: {counted(len(split), 'image')}, {counted(len(split.objects), 'box')}"
            if background := int((split.counts == 0).sum()):
                line += f", {counted(background, 'background image')}"
            if name == "val" and self.held_out_from:
                line += f" (held out from {self.held_out_from})"
            lines.append(line)
        if self.problems:
            lines.append(f"{counted(len(self.problems), 'problem')} (`multibox check` has more):")
        return "\n".join([*lines, *problem_lines(self.problems, each=1)])


def counted(count: int, noun: str) -> str:
    """`1 box`, `2,804 boxes`."""
    ending = "" if count == 1 else "es" if noun.endswith(("s", "x")) else "s"
    return f"{count:,} {noun}{ending}"


def by_kind(problems: Iterable[Problem]) -> dict[str, list[Problem]]:
    kinds = defaultdict(list)
    for problem in problems:
        kinds[problem.kind].append(problem)
    return dict(kinds)


def problem_lines(problems: Iterable[Problem], *, each: int) -> list[str]:
    """The first `each` problems of every kind, and a count of the rest."""
    lines = []
    for kind, group in by_kind(problems).items():
        lines += [f"  {problem}" for problem in group[:each]]
        if len(group) > each:
            lines.append(f"    and {len(group) - each:,} more of this kind ({kind})")
    return lines


def _hold_out(pool: Samples) -> np.ndarray:
    """Bool per image. Hashes are as good as a seeded shuffle, so the lowest ones are taken."""
    _, group = np.unique([image.digest for image in pool.images], return_inverse=True)
    has_objects = np.bincount(group, weights=pool.counts) > 0
    share = min(VALIDATION_SHARE, MAX_VALIDATION_IMAGES / len(has_objects))
    # Drawn apart from the background images, so that neither side is left without objects.
    labelled, background = np.flatnonzero(has_objects), np.flatnonzero(~has_objects)
    if len(labelled) < 2:
        return np.zeros(len(pool), bool)
    held = [
        *labelled[: max(1, round(share * len(labelled)))],
        *background[: round(share * len(background))],
    ]
    return np.isin(group, held)
