"""`multibox import`."""

from fractions import Fraction
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from multibox.cli.options import parse_size
from multibox.errors import ConfigError


def command(
    files: Annotated[
        list[Path],
        Argument(
            metavar="FILE...",
            help="A deploy prototxt, its caffemodel and perhaps the train prototxt; or one "
            "checkpoint of amdegroot's, qfgaohao's or torchvision's SSD.",
        ),
    ],
    out: Annotated[Path, Option(metavar="MODEL", help="The .safetensors file to write.")],
    mean: Annotated[
        str | None,
        Option(metavar="B,G,R", help="Subtracted from each pixel. One value serves all channels."),
    ] = None,
    scale: Annotated[
        str | None, Option(metavar="S", help="Applied after the mean: 1, 0.007843 or 1/255.")
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="A label map, or one class name per line.")
    ] = None,
    size: Annotated[
        str | None,
        Option(metavar="S", help="Input size, as 300 or 320x240. Default: the source's."),
    ] = None,
) -> None:
    """Turn Caffe files, or a PyTorch port's checkpoint, into a model file."""
    from multibox.importing import import_files

    means = None if mean is None else mean.strip("()[] ").replace(",", " ").split()
    spec, _ = import_files(
        files,
        mean=None if means is None else [_number(each, "--mean") for each in means],
        scale=None if scale is None else _number(scale, "--scale"),
        labels=labels,
        size=parse_size(size),
        out=out,
    )
    given, (width, height) = spec.preprocessing, spec.input_size
    print(f"Wrote {out}")
    print(f"  input    {width}x{height} {given.channels.upper()}, resize: {given.resize}")
    print(f"  mean     {', '.join(f'{each:g}' for each in given.mean)}")
    print(f"  scale    {', '.join(dict.fromkeys(f'{each:g}' for each in given.scale))}")
    more = f", ... ({len(spec.classes)} in all)" if len(spec.classes) > 8 else ""
    is_numbered = labels is None and spec.classes[0].isdigit()
    hint = " (label numbers: --labels gives them names)" if is_numbered else ""
    print(f"  classes  {', '.join(spec.classes[:8])}{more}{hint}")


def _number(text: str, option: str) -> float:
    numerator, _, denominator = text.partition("/")
    try:
        return float(Fraction(float(numerator)) / Fraction(float(denominator or 1)))
    except (ValueError, ArithmeticError):
        raise ConfigError(
            f"{option}: {text!r} is not a number. Write it as 127.5 or as 1/255."
        ) from None
