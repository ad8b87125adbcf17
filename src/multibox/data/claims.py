"""Which labels count for an image that several files, or several splits, lay claim to."""

from collections import Counter, defaultdict

from multibox.data.dataset import counted
from multibox.data.draft import Draft, Entry
from multibox.data.samples import Location
from multibox.data.tree import folder_of


def settle_claims(draft: Draft) -> dict[Location, list[int]]:
    """The entries whose boxes each image gets. The first of them also gives its split."""
    claims = defaultdict(list)
    for index, entry in enumerate(draft.entries):
        if entry.location:
            claims[entry.location].append(index)
    contested = [indices for indices in claims.values() if len(indices) > 1]

    def rank(*order: str | None) -> None:
        for indices in contested:
            indices.sort(
                key=lambda i: (draft.entries[i].doubtful, order.index(draft.entries[i].split))
            )

    rank("val", "test", "train", None)
    # Where validation merely repeats the training images, they are training images.
    if not any(draft.entries[indices[0]].split in ("train", None) for indices in claims.values()):
        rank("train", None, "val", "test")

    lost = Counter[tuple[str, str, str | None, str | None]]()
    for indices in contested:
        winner = draft.entries[indices[0]]
        spellings = {(winner.reference, winner.id): indices[0]}
        for index in indices[1:]:
            rival = draft.entries[index]
            same_file = (rival.label_file, rival.split) == (winner.label_file, winner.split)
            if same_file and (not rival.doubtful or rival.reference == winner.reference):
                # One file may name an image in two ways, or under an id for each of its boxes.
                spellings.setdefault((rival.reference, rival.id), index)
            else:
                lost[_source(rival), _source(winner), rival.split, winner.split] += 1
        indices[:] = spellings.values()

    for (unused, used, unused_split, split), count in lost.items():
        images = counted(count, "image")
        if unused_split and unused_split != (split or "train"):
            message = f"{unused_split} shares {images} with {split or 'train'}, which keeps them."
            draft.report(unused, "overlapping splits", message)
        else:
            message = f"It labels {images} already labelled by {used}, which is used instead."
            choose = " To use these labels, give their path as the data." * (unused != used)
            draft.report(unused, "second copy of labels", message + choose)
    return claims


def _source(entry: Entry) -> str:
    """The file of a whole set, or the folder of one image's file."""
    return folder_of(entry.label_file) if entry.own_file else entry.label_file
