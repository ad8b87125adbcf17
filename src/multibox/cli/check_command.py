"""`multibox check`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from multibox.cli.options import parse_size

if TYPE_CHECKING:
    from multibox.checking import Check

_PROBLEMS_PER_KIND = 20


def command(
    data: Annotated[
        list[str],
        Argument(help="A data set's folder, or an annotation file in it. Several are joined."),
    ],
    model: Annotated[
        str, Option(metavar="NAME|FILE", help="The preset or model file to measure objects for.")
    ] = "nano",
    size: Annotated[
        str | None, Option(metavar="320|640x384", help="The input size, in place of the model's.")
    ] = None,
    tile: Annotated[
        int | None, Option(metavar="N", min=0, help="Measure for tiles of N pixels a side.")
    ] = None,
    names: Annotated[
        str | None,
        Option(metavar="FILE", help="Class names or a label map, in place of the data's."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write check.html there, with charts and samples.")
    ] = None,
) -> None:
    """Show what a data set holds and what is wrong with it."""
    from multibox.checking import check
    from multibox.data.source import DataSource

    source = DataSource(tuple(data), names=names)
    result = check(source, model=model, size=parse_size(size), tile=tile, out=out)
    if as_json:
        print(json.dumps(result.to_dict()))
    else:
        print(*filter(None, _sections(result)), sep="\n\n")
    if result.page:
        from multibox.console import say

        say(f"Wrote {result.page}")


def _sections(result: "Check") -> list[str]:
    from multibox.data.dataset import counted, problem_lines
    from multibox.models.coverage import COVERED_IOU, TINY_SIDE, adapts

    dataset, fit, spec = result.dataset, result.fit, result.spec
    sides = [f"{fit.side_at(percentile):.0f}" for percentile in (50, 10, 90)]
    objects = [
        "Objects at {}x{}, the input of {}:".format(*spec.input_size, spec.name),
        "  the median is {} pixels a side, and 8 in 10 are between {} and {}".format(*sides),
        f"  {fit.tiny:.1%} are under {TINY_SIDE} pixels",
        f"  {fit.uncovered:.1%} have no prior with an IoU of {COVERED_IOU}"
        + f" (no matter: {spec.name} assigns priors by their predictions)" * adapts(spec),
    ]
    problems = [
        f"{counted(len(result.problems), 'problem')}:" if result.problems else "No problems."
    ]
    problems += problem_lines(result.problems, each=_PROBLEMS_PER_KIND)
    if any(line.startswith("    and ") for line in problems):
        problems.append("--json lists every one.")
    return [
        f"Format: {dataset.format}",
        _table("Split", dataset.split_counts),
        _table("Class", dataset.class_counts),
        "\n".join(objects) if len(fit.sizes) else "",
        "\n".join(problems),
        "\n".join(result.advice),
    ]


def _table(heading: str, rows: dict[str, dict[str, int]]) -> str:
    from rich.cells import cell_len

    width = max(map(cell_len, [heading, *rows]))
    lines = [(heading, list(next(iter(rows.values()), {})))]
    lines += [(name, [f"{count:,}" for count in row.values()]) for name, row in rows.items()]
    return "\n".join(
        name + " " * (width - cell_len(name)) + "".join(f"{cell:>12}" for cell in cells)
        for name, cells in lines
    )
