"""`ganblot synth`."""

from pathlib import Path
from typing import Annotated

import typer


def synth(
    out: Annotated[Path, typer.Option(metavar="DIR", help="New or empty folder to write.")],
    masks: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="Band mask, or folder of them. Default: drawn layouts."),
    ] = None,
    styles: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH", help="Real blot, or folder of them. Default: the model's own."
        ),
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: the bundled model.")
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Sets the grain and the layouts.")] = 0,
) -> None:
    """Make a synthetic blot for every pair of a mask and a style."""
    from ganblot_fast.synthesis.dataset import write_dataset
    from ganblot_fast.synthesis.ganblot import GanBlot

    model = GanBlot.load(checkpoint)
    summary = write_dataset(model, masks, styles, out, seed)
    state = "already holds these" if summary.was_complete else "now holds"
    typer.echo(
        f"{out} {state} {summary.masks} masks × {summary.styles} styles = "
        f"{summary.masks * summary.styles} images, made with {checkpoint or 'the bundled model'}. "
        f"Look at {out / 'sheet.png'}."
    )
