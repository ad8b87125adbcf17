"""The whole product in one go, on a data set that it draws itself."""

from dataclasses import dataclass
from pathlib import Path

from multibox.console import say
from multibox.data.shapes import draw_dataset
from multibox.errors import ConfigError
from multibox.evaluation.api import evaluate
from multibox.evaluation.result import Evaluation
from multibox.inference.detector import load
from multibox.prediction.api import predict
from multibox.training.folder import Run, unused_folder
from multibox.training.run import train

_PICTURES = 8


@dataclass(frozen=True)
class Demo:
    data: Path
    run: Run
    evaluation: Evaluation
    """On the test split, which training never saw."""
    pictures: Path
    """A folder of test images with their detections drawn."""


def demo(out: str | Path | None = None, *, minutes: float = 1.0) -> Demo:
    """Draw a data set, train `nano` on it from random weights, score it and run it.

    Args:
        out: A new or empty folder. By default, a new one under `runs`.
        minutes: How long to train.
    """
    folder = Path(out) if out else unused_folder(Path("runs", "demo"))
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigError(f"{folder} already holds files. Give a new or empty folder as --out.")

    say(f"Drawing a data set in {folder / 'shapes'}")
    data = draw_dataset(folder / "shapes", train=500, val=40, test=60)
    run = train(data, size=(256, 192), pretrained=False, minutes=minutes, out=folder / "run")
    say("Scoring the model on images that it has never seen")
    detector = load(run.best)
    evaluation = evaluate(detector, data, split="test")
    unseen = sorted(data.glob("JPEGImages/test_*"))[:_PICTURES]
    list(predict(detector, *unseen, out=folder / "predictions"))
    return Demo(data, run, evaluation, folder / "predictions")
