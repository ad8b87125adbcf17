"""`multibox predict`."""

import json
import sys
import time
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from multibox.console import console, is_watched, say

if TYPE_CHECKING:
    from multibox.prediction.results import Prediction


def command(
    model: Annotated[
        str, typer.Argument(help="A model file, an ONNX export or the name of published weights.")
    ],
    sources: Annotated[
        list[str],
        typer.Argument(
            metavar="source",
            help="Images, folders, globs, videos, camera numbers, RTSP or HTTP addresses.",
        ),
    ],
    score: Annotated[
        float | None,
        typer.Option(help="Keep scores above this.  [default: the model's suggestion, or 0.5]"),
    ] = None,
    tile: Annotated[
        int | None,
        typer.Option(help="Also look in tiles of this many pixels a side; 0 turns tiles off."),
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a line of JSON per image or frame.")
    ] = False,
    out: Annotated[
        Path | None, typer.Option(help="A folder for drawn copies. Nothing in it is replaced.")
    ] = None,
    device: Annotated[
        str | None, typer.Option(help="cpu, cuda, cuda:1 or mps.  [default: CUDA if present]")
    ] = None,
    precision: Annotated[
        Literal["auto", "float32", "bfloat16", "float16"],
        typer.Option(help="auto takes 16 bits where they are faster and agree with float32."),
    ] = "auto",
    reconnect: Annotated[
        float, typer.Option(help="Seconds to try to get a dropped live source back, or inf.")
    ] = 60,
) -> None:
    """Find objects in images, videos, cameras and streams."""
    from multibox.inference.detector import load
    from multibox.prediction.api import predict

    detector = load(model, device=device, precision=precision)
    results = predict(detector, *sources, score=score, tile=tile, out=out, reconnect=reconnect)
    counts: Counter[str] = Counter()
    started, drawn = time.perf_counter(), None
    # Results on a terminal are their own progress.
    is_unseen = is_watched() and not sys.stdout.isatty()
    try:
        with results, _progress(counts) if is_unseen else nullcontext():
            for result in results:
                counts["image" if result.frame is None else "frame"] += 1
                drawn = result.drawn if drawn in (None, result.drawn) else out
                if as_json:
                    line = json.dumps(result.to_dict())
                else:
                    line = _describe(result, in_full=sources == [result.source])
                print(line, flush=True)
    finally:
        if counts.total() > 1:
            say(f"{_tally(counts)} in {time.perf_counter() - started:.1f} s.")
        if drawn is not None:
            say(f"Drawn: {drawn}")
    if results.skipped:
        say(f"Error: {_tally(Counter(source=len(results.skipped)))} could not be read.")
        raise typer.Exit(1)


def _describe(result: "Prediction", *, in_full: bool) -> str:
    """A count per class and, for an image that is the only source, a row per object."""
    found = result.detections
    classes = Counter(found.labels.tolist()).most_common()
    place = "" if result.frame is None else f" frame {result.frame} ({result.time:.2f} s)"
    # An imported model's classes may be numbers, and "11 1" would be a riddle.
    counts = (
        f"{n} of class {label}" if label.isdigit() else f"{n} {label}" for label, n in classes
    )
    summary = ", ".join(counts) or "nothing found"
    lines = [f"{result.source}{place}: {summary}"]
    if in_full and result.frame is None and classes:
        width = max(len("class"), *(len(label) for label, _ in classes))
        lines.append(f"  {'class':<{width}}  score    x1    y1    x2    y2")
        for label, score, box in found:
            lines.append(f"  {label:<{width}}  {score:5.2f}" + "".join(f"{v:6.0f}" for v in box))
    return "\n".join(lines)


def _tally(counts: Counter[str]) -> str:
    return " and ".join(f"{n:,} {noun}{'s' * (n != 1)}" for noun, n in list(counts.items()))


def _progress(counts: Counter[str]) -> AbstractContextManager:
    from rich.live import Live

    return Live(
        console=console(),
        get_renderable=lambda: _tally(counts),
        transient=True,
        redirect_stdout=False,
    )
