"""Pairing a model's classes with a data set's. Names decide, never positions or ids."""

from collections import Counter
from collections.abc import Sequence

_SEPARATORS = str.maketrans("", "", " -_")


def join_classes(model: Sequence[str], data: Sequence[str]) -> dict[str, str]:
    """Map each of the data set's names that the model knows to the model's spelling of it.

    Equal names pair first. The rest pair if they differ only in case, spaces, hyphens and
    underscores (`Potted Plant` and `pottedplant`), and no other name could be meant.
    """
    equal = set(model) & set(data)
    ours, theirs = _unambiguous(model, equal), _unambiguous(data, equal)
    alike = {name: ours[key] for key, name in theirs.items() if key in ours}
    return {name: alike.get(name, name) for name in data if name in equal or name in alike}


def list_names(names: Sequence[str], limit: int = 8) -> str:
    """The first few names, quoted, for a message."""
    rest = f" and {len(names) - limit} more" if len(names) > limit else ""
    return ", ".join(map(repr, names[:limit])) + rest


def _unambiguous(names: Sequence[str], taken: set[str]) -> dict[str, str]:
    keys = {name: name.casefold().translate(_SEPARATORS) for name in names if name not in taken}
    uses = Counter(keys.values())
    return {key: name for name, key in keys.items() if uses[key] == 1}
