"""Which images to score, so that a model's training images are never scored unawares."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from multibox.data.dataset import Dataset, Sample, counted
from multibox.data.tree import split_named
from multibox.errors import DatasetError

_MARKS_PER_RUN = 256
_MARK_LENGTH = 12


@dataclass(frozen=True)
class Choice:
    split: str
    samples: list[Sample]
    notes: tuple[str, ...]


def training_marks(samples: Iterable[Sample], *, earlier: Sequence[str] = ()) -> tuple[str, ...]:
    """What a model keeps in `spec.trained_on`, to recognise its training data wherever it moves.

    The lowest hashes are a random sample of the images. They also border on the held-out images,
    so they are the first to slip into that part when a data set changes.
    """
    return tuple(sorted({*earlier, *sorted(set(map(_mark, samples)))[:_MARKS_PER_RUN]}))


def choose_split(
    dataset: Dataset, split: str | None, trained_on: Sequence[str], *, source: str
) -> Choice:
    """The images that `split` names. Unset, `val`, or else the best stand-in for it.

    Training holds images out of data that has no `val` split, and a model trained there is scored
    on those. To any other model they mean nothing, so it gets `test`, or else every image.
    """
    marks = set(trained_on)
    wanted = _canonical(split)
    everything = [sample for samples in dataset.splits.values() for sample in samples]
    is_familiar = not marks.isdisjoint(map(_mark, everything))
    if (is_familiar and wanted in (None, "train", "val")) or (
        wanted == "val" and "val" not in dataset.splits
    ):
        dataset = dataset.with_validation()
    default = next((name for name in ("val", "test") if name in dataset.splits), "all")
    name = default if wanted is None else wanted
    if name != "all" and name not in dataset.splits:
        raise DatasetError(
            f"{source} has no split named {split!r}. Choose from: "
            f"{', '.join(dict.fromkeys([*dataset.splits, 'val', 'all']))}."
        )
    samples = everything if name == "all" else list(dataset.splits[name])

    notes = []
    if name == "val" and dataset.held_out_from and len(samples) < len(everything):
        notes.append(
            f"The data has no separate validation split, so the {counted(len(samples), 'image')} "
            f"that `multibox train` holds out of it are scored. `--split all` scores all "
            f"{len(everything):,}."
        )
    elif wanted is None and name == "test":
        notes.append("The data has no validation split, so its test split is scored.")
    if seen := sum(_mark(sample) in marks for sample in samples):
        notes.append(
            f"The model was trained on at least {seen:,} of the {counted(len(samples), 'image')} "
            "scored, so it will do worse on new ones."
        )
    elif name in ("train", "all") and "train" in dataset.splits:
        notes.append(
            "These images are not set aside for validation. The scores hold for new images only "
            "if the model was not trained on these."
        )
    return Choice(name, samples, tuple(notes))


def _canonical(split: str | None) -> str | None:
    if split is None:
        return None
    name = split.strip().casefold()
    # `trainval` asks for two splits, so scoring either alone would mislead.
    return name if "train" in name and "val" in name else split_named(name) or name


def _mark(sample: Sample) -> str:
    return sample.fingerprint[:_MARK_LENGTH]
