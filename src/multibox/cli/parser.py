"""From a command's annotated signature to its argparse parser.

Typer does the same, but importing it and pydantic takes as long as all the rest of a short command.
"""

import argparse
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import UnionType
from typing import Any, Literal, get_args, get_origin


@dataclass(frozen=True, kw_only=True)
class Argument:
    """Marks a positional parameter, as in `model: Annotated[str, Argument(help="...")]`."""

    help: str
    metavar: str | None = None


@dataclass(frozen=True, kw_only=True)
class Option:
    """Marks a parameter that is given by name. One called `as_json` is `--json`."""

    help: str
    metavar: str | None = None
    min: int | None = None


def parser_for(command: Callable[..., None], *, prog: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog, description=command.__doc__, allow_abbrev=False)
    for name, parameter in inspect.signature(command).parameters.items():
        kind, mark = get_args(parameter.annotation)
        if isinstance(kind, UnionType):
            kind, _ = get_args(kind)
        is_required = parameter.default is parameter.empty
        default = None if is_required else parameter.default
        settings: dict[str, Any] = {"help": mark.help.replace("%", "%%"), "default": default}
        if default:
            settings["help"] += " Default: %(default)s."
        flag = "--" + name.removeprefix("as_")
        if isinstance(mark, Argument):
            if get_origin(kind) is list:
                settings["nargs"], kind = "+" if is_required else "*", get_args(kind)[0]
            settings["type"] = partial(_unhidden, kind)
            parser.add_argument(name, metavar=mark.metavar or name.upper(), **settings)
        elif kind is bool:
            action: Any = "store_true" if default is False else argparse.BooleanOptionalAction
            parser.add_argument(flag, dest=name, action=action, **settings)
        else:
            if get_origin(kind) is Literal:
                settings["choices"] = get_args(kind)
            else:
                settings["type"] = kind if mark.min is None else _at_least(mark.min)
            parser.add_argument(flag, metavar=mark.metavar, required=is_required, **settings)
    return parser


def parse(parser: argparse.ArgumentParser, words: list[str]) -> dict[str, Any]:
    """Options may stand between the arguments, and after `--` every word is an argument."""
    # Intermixed parsing loses a `--` in some releases, so later words hide behind a NUL instead.
    end = words.index("--") if "--" in words else len(words)
    hidden = [*words[:end], *(f"\0{word}" for word in words[end + 1 :])]
    return vars(parser.parse_intermixed_args(hidden))


def _unhidden(kind: type, word: str) -> Any:
    return kind(word.removeprefix("\0"))


def _at_least(least: int) -> Callable[[str], int]:
    def integer(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"{text} is less than {least}")
        return int(text)

    return integer
