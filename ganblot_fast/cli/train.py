"""`ganblot train`."""

import inspect
from dataclasses import Field, fields
from pathlib import Path
from typing import Annotated, Any

import typer

from ganblot_fast.cli.options import Device
from ganblot_fast.training.settings import VARIANTS, Settings

_INTERRUPTED = 130  # The shell's exit status for Ctrl-C.


def train(
    data: Annotated[Path, typer.Argument(metavar="DATA", help="Folder made by 'ganblot prepare'.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="A new folder, or the run to resume.")],
    preset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="small (the default) or base.", show_default=False),
    ] = None,
    variant: Annotated[
        str, typer.Option(metavar="NAME", help=f"A set of loss weights: {', '.join(VARIANTS)}.")
    ] = "gan-blot",
    init: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Fine-tune this checkpoint.")
    ] = None,
    device: Device = None,
    **options: Any,
) -> None:
    """Train a model on prepared blots. The same command resumes it."""
    given = {name: value for name, value in options.items() if value is not None}
    settings = Settings.of_variant(variant, **given)

    from ganblot_fast.model.checkpoint import CHECKPOINT_FILE
    from ganblot_fast.model.processes import local_rank
    from ganblot_fast.training.loop import train_model

    done = train_model(data, out, settings, preset, init, device)
    if not local_rank():
        typer.echo(f"{out / CHECKPOINT_FILE} has {done} of {settings.steps} steps.")
    if done < settings.steps:
        raise typer.Exit(_INTERRUPTED)


def _as_option(setting: Field[Any]) -> inspect.Parameter:
    """None stands for the variant's value."""
    kind, facts = type(setting.default), setting.metadata
    option = typer.Option(
        metavar={int: "N", float: "X"}.get(kind),
        help=f"{facts['help']} Default: {setting.default}.",
        rich_help_panel=facts["group"],
    )
    annotation = Annotated[kind | None, option]  # type: ignore[valid-type]
    return inspect.Parameter(
        setting.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


_fixed = list(inspect.signature(train).parameters.values())[:-1]
train.__signature__ = inspect.Signature([*_fixed, *map(_as_option, fields(Settings))])  # type: ignore[attr-defined]
