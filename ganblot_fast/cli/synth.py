"""`ganblot synth`."""

from pathlib import Path
from typing import Annotated

import typer

from ganblot_fast.cli.options import Device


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
    device: Device = None,
) -> None:
    """Make a synthetic blot for every pair of a mask and a style."""
    from ganblot_fast.synthesis.dataset import write_dataset
    from ganblot_fast.synthesis.ganblot import GanBlot
    from ganblot_fast.synthesis.job import Job

    model = GanBlot.load(checkpoint, device)
    job = Job.read(model, masks, styles, seed)
    verb = "now holds" if write_dataset(model, job, out) else "already holds"
    rows, columns = len(job.mask_names), len(job.style_names)
    typer.echo(
        f"{out} {verb} {rows} × {columns} = {rows * columns} images (masks × styles), made with "
        f"{checkpoint or 'the bundled model'}. Look at {out / 'sheet.png'}."
    )
