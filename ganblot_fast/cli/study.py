"""`ganblot study`."""

from pathlib import Path
from typing import Annotated

import typer

from ganblot_fast.cli.options import NAMED, NewFolder, Real, Synthetic, named_paths

study = typer.Typer(help="Run a blind rating study.", no_args_is_help=True)


@study.command(epilog=NAMED)
def make(
    real: Real,
    synthetic: Synthetic,
    out: NewFolder,
    each: Annotated[int, typer.Option(metavar="N", min=1, help="Images from each folder.")] = 20,
    seed: Annotated[
        int | None, typer.Option(metavar="N", help="Sets the choice and order. Default: random.")
    ] = None,
) -> None:
    """Write a rating page for raters, and its key for you."""
    from ganblot_fast.evaluation.study.make import make_study

    typer.echo("\n".join(make_study(named_paths(real), named_paths(synthetic), out, each, seed)))


@study.command()
def score(
    key: Annotated[Path, typer.Argument(metavar="KEY", help="The study's key.json.")],
    answers: Annotated[
        list[Path], typer.Argument(metavar="ANSWERS...", help="The raters' files, or their folder.")
    ],
    out: NewFolder,
) -> None:
    """Give the fooling, realism and plausibility rates by method and rater group."""
    from ganblot_fast.evaluation.study.score import score_study

    typer.echo("\n".join(score_study(key, answers, out)))
