from pathlib import Path
from typing import Annotated, Literal

import pytest

from multibox.cli.parser import Argument, Option, parse, parser_for


def command(
    model: Annotated[str, Argument(help="")],
    files: Annotated[list[Path] | None, Argument(help="")] = None,
    tile: Annotated[int | None, Option(help="100% optional.", min=0)] = None,
    share: Annotated[float, Option(help="")] = 0.5,
    mode: Annotated[Literal["a", "b"], Option(help="")] = "a",
    warm: Annotated[bool | None, Option(help="")] = None,
    as_json: Annotated[bool, Option(help="")] = False,
):
    """Does nothing."""


def read(line):
    return parse(parser_for(command, prog="x"), line.split())


@pytest.mark.parametrize(
    ("line", "given"),
    [
        ("m", {}),
        ("m a --share -1 b --json", {"files": ["a", "b"], "share": -1.0, "as_json": True}),
        ("--tile=0 m --no-warm --mode b", {"tile": 0, "warm": False, "mode": "b"}),
        ("m --warm -- -a --json", {"files": ["-a", "--json"], "warm": True}),
        ("m a --tile 3 -- -b", {"files": ["a", "-b"], "tile": 3}),
        ("-- -m", {"model": "-m"}),
    ],
)
def test_words_become_typed_values(line, given):
    defaults = {"model": "m", "tile": None, "share": 0.5, "mode": "a", "warm": None}
    files = [Path(name) for name in given.get("files", [])]
    assert read(line) == defaults | {"as_json": False} | given | {"files": files}


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("", "MODEL"),
        ("m --tile -1", "-1 is less than 0"),
        ("m --tile 1.5", "--tile"),
        ("m --mode c", "--mode"),
        ("m --sha 1", "--sha"),
    ],
)
def test_a_mistake_is_named(line, named, capsys):
    with pytest.raises(SystemExit, match="2"):
        read(line)
    assert named in capsys.readouterr().err.splitlines()[-1]


def test_help_gives_defaults():
    text = parser_for(command, prog="x").format_help()
    assert "100% optional." in text and "Default: 0.5." in text


def test_an_unknown_command_gets_the_list(cli):
    outcome = cli("chekc")
    assert outcome.status == 2 and "'chekc' is not a command" in outcome.err
    assert "  check " in outcome.err
