"""The confusion matrix, cut down to a size that can be read."""

from dataclasses import dataclass

import numpy as np

from multibox.evaluation.result import Evaluation

MAX_CLASSES = 20


@dataclass(frozen=True)
class ConfusionTable:
    names: list[str]
    """Of the rows and columns alike, before the last, which is background."""
    counts: list[list[int]]
    shares: list[list[float]]
    """Each count's part of its row; in the background row, of its column."""
    merged: int
    """How many classes share the last named row and column."""


def confusion_table(evaluation: Evaluation) -> ConfusionTable:
    """Leave out classes that never occur; of too many, merge those with the fewest mistakes."""
    names, matrix = list(evaluation.classes), evaluation.confusion
    involved = (matrix.sum(axis=0) + matrix.sum(axis=1))[:-1]
    mistakes = involved - 2 * matrix.diagonal()[:-1]
    occurring = np.flatnonzero(involved)
    ranked = occurring[np.argsort(-mistakes[occurring], kind="stable")]
    room = MAX_CLASSES if len(ranked) <= MAX_CLASSES else MAX_CLASSES - 1
    shown, rest = sorted(ranked[:room].tolist()), ranked[room:].tolist()

    groups = [[label] for label in shown] + ([rest] if rest else []) + [[len(names)]]
    counts = np.array([[matrix[np.ix_(rows, cols)].sum() for cols in groups] for rows in groups])
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    shares[-1] = counts[-1] / counts.sum(axis=0).clip(min=1)
    labels = [names[label] for label in shown] + ([f"{len(rest)} other classes"] if rest else [])
    return ConfusionTable(labels, counts.tolist(), shares.tolist(), len(rest))
