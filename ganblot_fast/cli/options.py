"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

from ganblot_fast.errors import InputError

NAMED = "An option that takes NAME= can be repeated, and its NAME= left out."

Device = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="cpu, cuda or cuda:N. Default: a GPU if there is one."),
]
NewFolder = Annotated[Path, typer.Option(metavar="DIR", help="New or empty folder to write.")]
Real = Annotated[
    list[str], typer.Option(metavar="NAME=DIR", help="Real scans, or a prepared folder.")
]
Synthetic = Annotated[list[str], typer.Option(metavar="NAME=DIR", help="Generated images.")]


def named_paths(arguments: list[str] | None) -> dict[str, Path]:
    """NAME=PATH arguments. A bare path is named after its folder, or its file's stem."""
    paths = {}
    for argument in arguments or []:
        name, equals, path = argument.partition("=")
        if not equals or Path(argument).exists():
            whole = Path(argument).resolve()
            name, path = whole.name if whole.is_dir() else whole.stem, argument
        if not (name and path):
            raise InputError(f"'{argument}' is not NAME=PATH")
        if name in paths:
            raise InputError(f"the name '{name}' is given twice; write NAME=PATH with another")
        paths[name] = Path(path).expanduser()  # A shell leaves the ~ after = alone.
    return paths
