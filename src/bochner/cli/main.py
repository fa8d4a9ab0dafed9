"""The `bochner` program: its commands, and how it ends."""

import sys
import warnings
from importlib.metadata import version
from typing import Annotated, Any

import typer

from bochner.cli import commands, demo, invert, reproduce, run, share
from bochner.errors import InputError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
COMMANDS = (
    *(demo.demo, run.run, commands.fit, commands.check, commands.predict, commands.stats, commands.report),
    *(invert.invert, share.export, share.serve, reproduce.reproduce),
)
for command in COMMANDS:
    app.command()(command)


@app.callback(invoke_without_command=True)
def options(show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Learn a simulator's whole output field from a few hundred runs, with an honest error.

    \b
    Example:
      bochner fit runs.npz -o model.npz
      bochner report model.npz -o report.html
    """
    if show_version:
        print(version("bochner"))
        raise typer.Exit


def _print_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"warning: {message}", file=sys.stderr)


def main(arguments: list[str] | None = None) -> None:
    """Exits with 2 on bad input, 1 when the machine fails, and 130 at Ctrl-C."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    with warnings.catch_warnings():
        warnings.showwarning = _print_warning
        try:
            app(arguments, prog_name="bochner")
        except (InputError, OSError, MemoryError) as error:
            print(f"error: {error or 'out of memory'}", file=sys.stderr)
            sys.exit(2 if isinstance(error, InputError) else 1)
