"""`ganblot run`."""

import traceback
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from ganblot_fast.errors import InputError

Ops = StrEnum("Ops", "nvlabs rosinality basicsr")


def run(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT", help="The Python file to run.")],
    ops: Annotated[Ops, typer.Option(help="Whose StyleGAN2 code the script is built on.")],
    arguments: Annotated[
        list[str] | None, typer.Argument(metavar="ARGS", help="All that follows SCRIPT is its own.")
    ] = None,
    frozen: Annotated[
        bool, typer.Option("--frozen", help="For inference: pack, once, weights that need it.")
    ] = False,
) -> None:
    """Run a StyleGAN2 script, unedited, on the fast ops."""
    if not script.is_file():
        raise InputError(f"{script} is not a file")
    from ganblot_fast.compat.script import run_script

    try:
        run_script(script, arguments or [], ops.value, frozen)
    except Exception:
        traceback.print_exc()  # the script's errors are not ours to shorten
        raise typer.Exit(1) from None
