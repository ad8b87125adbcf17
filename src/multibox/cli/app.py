"""The entry point: finds the command, and turns a user's mistake into a few lines."""

import importlib
import os
import sys
from collections.abc import Sequence

import typer

from multibox.errors import MultiboxError

COMMANDS = ("demo", "train", "eval", "predict", "check", "convert", "import", "export", "info")


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else list(arguments)
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback(help="Train, score, run and export Single Shot MultiBox Detectors.")(lambda: None)
    for name in [name for name in COMMANDS if [name] == arguments[:1]] or COMMANDS:
        app.command(name)(importlib.import_module(f"multibox.cli.{name}_command").command)
    try:
        app(arguments, prog_name="multibox")
    except BrokenPipeError:
        # The reader has had enough, as `head` does; without this Python complains again on exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (MultiboxError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
