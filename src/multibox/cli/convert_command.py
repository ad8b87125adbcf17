"""`multibox convert`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from multibox.console import say, warn


def command(
    data: Annotated[
        list[str],
        Argument(help="A data set's folder, or an annotation file in it. Several are joined."),
    ],
    to: Annotated[str, Option(metavar="voc|coco|yolo|lmdb", help="The format to write.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new or empty folder.")],
    names: Annotated[
        str | None,
        Option(metavar="FILE", help="Class names or a label map, in place of the data's."),
    ] = None,
) -> None:
    """Rewrite a data set in another format."""
    from multibox.data.converting import convert
    from multibox.data.source import DataSource

    result = convert(DataSource(tuple(data), names=names), to=to, out=out)
    say(result.dataset.summary())
    for note in result.notes:
        warn(note)
    print(f"Wrote {result.format} data to {result.folder}")
