"""`ganblot synth`."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

from ganblot_fast.cli.options import Device
from ganblot_fast.errors import InputError

_DRAWN = "Drawn layouts, without --masks"


def synth(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="New or empty folder, or this job's unfinished one.")
    ],
    masks: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Band mask, or folder of them. Default: drawn layouts."),
    ] = None,
    styles: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH", help="Real blot, or folder of them. Default: the model's own."
        ),
    ] = None,
    count: Annotated[
        int | None,
        typer.Option(metavar="K", help="Draw this many distinct pairs evenly. Default: all pairs."),
    ] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Default: the bundled model.")
    ] = None,
    seed: Annotated[
        int,
        typer.Option(metavar="N", help="Sets the grain, band strengths, layouts and drawn pairs."),
    ] = 0,
    device: Device = None,
    layouts: Annotated[
        int | None,
        typer.Option(
            metavar="N", help="How many. Default: 8, or enough for --count.", rich_help_panel=_DRAWN
        ),
    ] = None,
    size: Annotated[
        str | None,
        typer.Option(metavar="WxH", help="In pixels. Default: 256x64.", rich_help_panel=_DRAWN),
    ] = None,
    lanes: Annotated[
        str | None,
        typer.Option(
            metavar="MIN-MAX", help="Such as 6-10 or 8. Default: what fits.", rich_help_panel=_DRAWN
        ),
    ] = None,
) -> None:
    """Make a synthetic blot for each pair of a mask and a style. Run it again to resume."""
    mask_path, style_path = _only("--masks", masks), _only("--styles", styles)
    if mask_path and (layouts, size, lanes) != (None, None, None):
        raise InputError("--layouts, --size and --lanes are for drawn layouts: leave out --masks")
    drawn = _layout_settings(size, lanes)

    import torch

    from ganblot_fast.data.layouts import Layouts
    from ganblot_fast.model.processes import joined
    from ganblot_fast.synthesis.dataset import Request
    from ganblot_fast.synthesis.ganblot import GanBlot
    from ganblot_fast.synthesis.writer import write_dataset

    request = Request(mask_path or Layouts(**drawn), style_path, seed, count, layouts)
    model = GanBlot.load(checkpoint, device)
    with joined(torch.device("cpu")) as processes:  # they share files, and no tensors
        dataset = write_dataset(model, request, out, processes)
    if processes.rank > 0:
        return
    typer.echo(
        f"{out} holds {dataset.count:,} images (masks: {len(dataset.mask_names):,}, "
        f"styles: {len(dataset.style_names):,}), made with "
        f"{checkpoint or 'the bundled model'}. Look at {out / 'sheet.png'}."
    )
    if word := dataset.file_name.split_word():
        typer.echo(
            f"Hugging Face's imagefolder takes '{word}' in a file name for a split. "
            f"Give it data_files={str(out / 'metadata.jsonl')!r} and not data_dir."
        )


def _only(option: str, paths: list[Path] | None) -> Path | None:
    """The parser would keep the last one, though other commands take several folders this way."""
    if paths and len(paths) > 1:
        raise InputError(f"{option} takes one path: put the images, or links to them, in a folder")
    return paths[0] if paths else None


def _layout_settings(size: str | None, lanes: str | None) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if size is not None:
        if not (sides := re.fullmatch(r"(\d+)[xX×](\d+)", size)):
            raise InputError(f"--size takes a width and a height, such as 512x96, not '{size}'")
        settings |= {"width": int(sides[1]), "height": int(sides[2])}
    if lanes is not None:
        if not (ends := re.fullmatch(r"(\d+)(?:-(\d+))?", lanes)):
            raise InputError(f"--lanes takes a number or a range, such as 6-10, not '{lanes}'")
        settings["lanes"] = int(ends[1]), int(ends[2] or ends[1])
    return settings
