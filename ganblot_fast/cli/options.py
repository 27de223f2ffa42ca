"""Options that several commands share."""

from typing import Annotated

import typer

Device = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="cpu, cuda or cuda:N. Default: a GPU if there is one."),
]
