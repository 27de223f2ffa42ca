"""`ganblot eval`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ganblot_fast.cli.options import Device, NewFolder, named_paths


def evaluate(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="Folder made by 'ganblot prepare'.")],
    out: NewFolder,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: the bundled model.")
    ] = None,
    compare: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DIR", help="Another method's images, named after the cases."),
    ] = None,
    unpaired: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DIR", help="Images of a method that takes no mask."),
    ] = None,
    split: Annotated[
        Literal["test", "validation"], typer.Option(help="Choose checkpoints on validation.")
    ] = "test",
    seed: Annotated[int, typer.Option(metavar="N", help="Sets the grain and band strengths.")] = 0,
    device: Device = None,
) -> None:
    """Measure how well a model follows masks and styles, and remakes real blots."""
    rivals, others = named_paths(compare), named_paths(unpaired)

    from ganblot_fast.evaluation import evaluate as evaluation
    from ganblot_fast.synthesis.ganblot import GanBlot

    model = GanBlot.load(checkpoint, device)
    metrics = evaluation.evaluate(model, data, out, split, rivals, others, seed, device)
    for line in (*evaluation.headlines(metrics), *metrics["notes"]):
        typer.echo(line)
    typer.echo(f"Measured {checkpoint or 'the bundled model'}. Open {out / 'report.html'}.")
