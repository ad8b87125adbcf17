"""`multibox eval`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from multibox.console import say


def command(
    model: Annotated[
        str, Argument(help="A model file, an ONNX export or the name of published weights.")
    ],
    data: Annotated[str, Argument(help="A data set's folder, or an annotation file in it.")],
    split: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="train, val, test or all. The default is val. In data without one, that is the "
            "part which training held out; a model trained elsewhere gets test, or else all.",
        ),
    ] = None,
    tile: Annotated[
        int | None,
        Option(metavar="N", min=0, help="Also look in tiles of N pixels a side; 0 turns them off."),
    ] = None,
    names: Annotated[
        str | None,
        Option(metavar="FILE", help="Class names or a label map, for data that has only numbers."),
    ] = None,
    device: Annotated[str | None, Option(metavar="D", help="cpu, cuda, cuda:1 or mps.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write report.html and eval.json there.")
    ] = None,
) -> None:
    """Score a model: COCO and VOC AP, per class."""
    from multibox.data.source import DataSource
    from multibox.evaluation.api import evaluate
    from multibox.evaluation.output import REPORT
    from multibox.evaluation.table import format_table
    from multibox.inference.detector import load

    evaluation = evaluate(
        model if device is None else load(model, device=device),
        DataSource(paths=(data,), names=names),
        split=split,
        tile=tile,
        out=out,
    )
    print(json.dumps(evaluation.to_dict()) if as_json else format_table(evaluation))
    if out is not None:
        say(f"Wrote {out / REPORT}")
