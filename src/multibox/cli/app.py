"""The entry point: finds the command, and turns a user's mistake into a few lines."""

import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence

from multibox.cli.parser import parse, parser_for
from multibox.errors import MultiboxError

COMMANDS = ("demo", "train", "eval", "predict", "check", "convert", "import", "export", "info")


def main(arguments: Sequence[str] | None = None) -> None:
    words = sys.argv[1:] if arguments is None else list(arguments)
    # File and class names need not be text that the terminal's encoding can hold.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Python's last act is to search every module for cycles, which frees nothing that exit won't.
    atexit.register(gc.freeze)
    try:
        try:
            _run(words)
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has had enough, as `head` does; without this Python complains again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except KeyboardInterrupt:
        sys.exit(130)
    except (MultiboxError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
    sys.exit(0)


def _run(words: list[str]) -> None:
    name = words[0] if words else ""
    if name in COMMANDS:
        command = _command(name)
        # Until every command takes its marks from `cli.parser`:
        if "typer" in sys.modules and "typer" in repr(command.__annotations__):
            app = sys.modules["typer"].Typer(add_completion=False, rich_markup_mode=None)
            app.command()(command)
            app(words[1:], prog_name=f"multibox {name}")
        # End of typer
        command(**parse(parser_for(command, prog=f"multibox {name}"), words[1:]))
    elif name in ("-h", "--help"):
        print(_overview())
    else:
        mistake = f"\n\nError: {name!r} is not a command." if words else ""
        print(_overview() + mistake, file=sys.stderr)
        sys.exit(2)


def _command(name: str) -> Callable[..., None]:
    return importlib.import_module(f"multibox.cli.{name}_command").command


def _overview() -> str:
    return "\n".join(
        [
            "usage: multibox COMMAND [--help] ...\n",
            "Train, score, run and export Single Shot MultiBox Detectors.\n",
            *(f"  {name:9}{_command(name).__doc__}" for name in COMMANDS),
        ]
    )
