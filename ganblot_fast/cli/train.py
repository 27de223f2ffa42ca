"""`ganblot train`."""

from pathlib import Path
from typing import Annotated

import typer

from ganblot_fast.cli.options import Device
from ganblot_fast.training.settings import Settings

_INTERRUPTED = 130  # The shell's exit status for Ctrl-C.


def train(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="Folder made by 'ganblot prepare'.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="New or empty folder to write.")],
    preset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="small (the default) or base.", show_default=False),
    ] = None,
    steps: Annotated[int, typer.Option(metavar="N", help="Training steps.")] = Settings.steps,
    seed: Annotated[int, typer.Option(metavar="N", help="Random seed.")] = Settings.seed,
    batch: Annotated[int, typer.Option(metavar="N", help="Windows a step.")] = Settings.batch,
    crop_size: Annotated[
        int, typer.Option(metavar="N", help="Windows vary in shape and have about N×N pixels.")
    ] = Settings.crop_size,
    init: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Start from this checkpoint's weights.")
    ] = None,
    device: Device = None,
) -> None:
    """Train a model on prepared blots."""
    from ganblot_fast.training.loop import train_model
    from ganblot_fast.training.run_folder import CHECKPOINT_FILE

    settings = Settings(steps=steps, seed=seed, batch=batch, crop_size=crop_size)
    done = train_model(data, out, settings, preset, init, device)
    typer.echo(f"Saved {out / CHECKPOINT_FILE} after {done} of {steps} steps.")
    if done < steps:
        raise typer.Exit(_INTERRUPTED)
