"""`multibox export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from multibox.console import warn


def command(
    model: Annotated[str, Argument(help="A model file, or the name of published weights.")],
    to: Annotated[str, Option(metavar="TARGET", help="onnx, opencv, openvino, jetson or caffe.")],
    out: Annotated[Path, Option(metavar="FILE", help="The file to write; labels go beside it.")],
    int8: Annotated[
        str | None,
        Option(metavar="DATA", help="Quantise to INT8, calibrated and scored on this data set."),
    ] = None,
    tolerance: Annotated[
        float, Option(metavar="AP", help="The points of AP, out of 100, that INT8 may lose.")
    ] = 1.0,
) -> None:
    """Write a model for another runtime, and prove it there."""
    from multibox.exporting.api import export

    exported = export(model, to=to.lower(), out=out, int8=int8, tolerance=tolerance)  # type: ignore[arg-type]
    print(f"Wrote {', '.join(map(str, exported.files))}")
    print(exported.check)
    if exported.int8:
        print(f"\n{exported.int8}")
    print(f"\n{exported.usage}", end="")
    for note in exported.notes:
        warn(note)
