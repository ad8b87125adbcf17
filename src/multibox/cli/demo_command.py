"""`multibox demo`."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Option


def command(
    out: Annotated[Path | None, Option(help="By default, a new folder under runs.")] = None,
    minutes: Annotated[float, Option(help="How long to train.")] = 1.0,
) -> None:
    """Draw a small data set, then train, score and predict. Nothing is downloaded."""
    from multibox.evaluation.table import format_table
    from multibox.tour import demo

    made = demo(out, minutes=minutes)
    model, images = (shlex.quote(str(each)) for each in (made.run.best, made.data / "JPEGImages"))
    print(format_table(made.evaluation))
    print(f"\nPictures: {made.pictures}\nReport:   {made.run.report}\nModel:    {made.run.best}")
    print(f"\nNext:\n  multibox predict {model} {images}")
    print("  multibox train YOUR_FOLDER --minutes 5")
