"""The entry point: finds the command, and turns a user's mistake into a few lines."""

import atexit
import gc
import importlib
import io
import os
import sys
import warnings
from collections.abc import Sequence

import typer

from multibox.errors import MultiboxError

COMMANDS = ("demo", "train", "eval", "predict", "check", "convert", "import", "export", "info")


def main(arguments: Sequence[str] | None = None) -> None:
    _set_up_process()
    try:
        try:
            _run(sys.argv[1:] if arguments is None else list(arguments))
        finally:
            sys.stdout.flush()
    except BrokenPipeError:
        # The reader has had enough, as `head` does; without this Python complains again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (MultiboxError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)


def _run(words: list[str]) -> None:
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback(help="Train, score, run and export Single Shot MultiBox Detectors.")(lambda: None)
    for name in [name for name in COMMANDS if [name] == words[:1]] or COMMANDS:
        app.command(name)(importlib.import_module(f"multibox.cli.{name}_command").command)
    app(words, prog_name="multibox")


def _set_up_process() -> None:
    # File and class names need not be text that the terminal's encoding can hold.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Pillow remarks on odd metadata without naming the file, and reads the pixels all the same.
    warnings.filterwarnings("ignore", category=UserWarning, module="PIL")
    # Importing torch makes a million lasting objects. Each full collection searches them all, so
    # those are made rare, and the one on exit is skipped.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)
