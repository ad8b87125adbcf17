"""Curves for TensorBoard, where it is installed."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

_TAGS = {
    "loss": "loss/total",
    "location": "loss/location",
    "confidence": "loss/confidence",
    "rate": "rate",
    "score": "validation/score",
    "ap50": "validation/ap50",
}


def write_curves(folder: Path, rows: list[dict[str, Any]]) -> None:
    """Add rows of `metrics.jsonl`."""
    if not rows or not find_spec("tensorboard"):
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder / "tensorboard") as writer:
        for row in rows:
            for key in _TAGS.keys() & row.keys():
                writer.add_scalar(_TAGS[key], row[key], row["step"])
