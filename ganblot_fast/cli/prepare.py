"""`ganblot prepare`."""

from pathlib import Path
from typing import Annotated

import typer


def prepare(
    src: Annotated[
        Path,
        typer.Argument(metavar="SRC", help="Scans or cropped strips, one subfolder per membrane."),
    ],
    out: Annotated[Path, typer.Option(metavar="DATA", help="New or empty folder to write.")],
    masks: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Your own band masks, named after their scans."),
    ] = None,
    groups: Annotated[
        Path | None,
        typer.Option(
            metavar="CSV",
            help="Table with the columns file and source. A source stays in one split.",
        ),
    ] = None,
) -> None:
    """Turn scans into band crops and masks to train on."""
    from ganblot_fast.data.prepare import prepare_corpus

    summary = prepare_corpus(src, out, masks, groups)
    kept = ", ".join(f"{count} {split}" for split, count in summary.kept.items())
    typer.echo(f"Scans: {summary.scans}. Crops: {kept}, {summary.rejected} rejected.")
    if masks:
        typer.echo(f"{summary.given_masks} of the scans have your masks; the rest are thresholded.")
    if not all(summary.kept.values()):
        typer.echo("A split is empty: filling all three takes three sources with bands.")
    typer.echo(f"Look at {out / 'sheets'}, and set keep to 0 in {out / 'index.csv'} for bad masks.")
