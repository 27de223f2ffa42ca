"""`ganblot detect`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from ganblot_fast.cli.options import NAMED, Device, NewFolder, Real, Synthetic, named_paths
from ganblot_fast.errors import InputError

detect = typer.Typer(help="Build a labelled set, and fit and test detectors.", no_args_is_help=True)

TileSet = Annotated[Path, typer.Argument(metavar="SET", help="Folder made by 'detect build'.")]
NewFile = Annotated[Path, typer.Option(metavar="FILE", help="New file to write.")]
Fitted = Annotated[Path | None, typer.Option(metavar="FILE", help="Made by 'detect fit'.")]


@detect.command(epilog=NAMED)
def build(
    real: Real,
    synthetic: Synthetic,
    out: NewFolder,
    held_out: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=DIR", help="Generated images for the test split alone."),
    ] = None,
    tiles: Annotated[
        int, typer.Option(metavar="N", min=1, help="The most tiles from a folder in each split.")
    ] = 500,
    control: Annotated[
        Literal["shuffled-labels", "real-vs-real"] | None,
        typer.Option(
            metavar="KIND",
            help="shuffled-labels or real-vs-real: labels by chance, so expect 50% accuracy.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Sets the choice of tiles.")] = 0,
) -> None:
    """Cut real and synthetic images into like tiles, split by source."""
    from ganblot_fast.evaluation.detection.build import build_set

    folders = named_paths(real), named_paths(synthetic), named_paths(held_out)
    typer.echo("\n".join(build_set(*folders, out, tiles, control, seed)))
    typer.echo(f"{out / 'index.csv'} gives each tile's label and origin.")


@detect.command()
def fit(tile_set: TileSet, out: NewFile, device: Device = None) -> None:
    """Fit the three built-in detectors on a set's training split."""
    from ganblot_fast.evaluation.detection.scoring import fit_detectors

    detectors = fit_detectors(tile_set, out, device)
    typer.echo(f"Saved {out}: three detectors, fitted on {len(detectors.sources)} sources.")


@detect.command(epilog="A score is no evidence of misconduct.")
def score(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The images.")],
    out: NewFile,
    detectors: Fitted = None,
    csv: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Another detector's scores or verdicts for the images."),
    ] = None,
    column: Annotated[
        str | None, typer.Option(metavar="NAME", help="Of --csv's scores. Default: score.")
    ] = None,
    threshold: Annotated[
        float | None, typer.Option(metavar="X", help="Of --csv's scores. Default: 0.5.")
    ] = None,
    low_is_synthetic: Annotated[
        bool, typer.Option("--low-is-synthetic", help="--csv's scores are high for real images.")
    ] = False,
    device: Device = None,
) -> None:
    """Score images with the built-in detectors, or take in another detector's results."""
    from ganblot_fast.evaluation.detection.score_files import Scale, convert_scores
    from ganblot_fast.evaluation.streams import listed

    scale = Scale(column, threshold, low_is_synthetic)
    if csv and not detectors:
        missing = convert_scores(csv, folder, out, scale)
    elif detectors and not csv and scale == Scale():
        from ganblot_fast.evaluation.detection.scoring import score_folder

        missing = score_folder(folder, detectors, out, device)
    else:
        raise InputError("give either --detectors, or --csv and its options")
    typer.echo(f"Wrote {out}.")
    if missing:
        typer.echo(f"No result for {len(missing)} of the images: {listed(missing, 5)}", err=True)


@detect.command(epilog=NAMED)
def report(
    tile_set: TileSet,
    out: NewFolder,
    detectors: Fitted = None,
    seen: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=CSV", help="Results of a detector fitted on GAN-Blot images."),
    ] = None,
    unseen: Annotated[
        list[str] | None, typer.Option(metavar="NAME=CSV", help="Results of any other detector.")
    ] = None,
    device: Device = None,
) -> None:
    """Report how well detectors do on a set's test split."""
    from ganblot_fast.evaluation.detection.report import headlines, report_detectors

    tables = named_paths(seen), named_paths(unseen)
    metrics = report_detectors(tile_set, out, detectors, *tables, device)
    typer.echo("\n".join([*headlines(metrics), *metrics["notes"], f"Open {out / 'report.html'}."]))
