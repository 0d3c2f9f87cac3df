"""``isotrope apply``"""

from __future__ import annotations

from typing import Any

import click

from isotrope.cli import options


@click.command()
@click.argument("model")
@click.option("-o", "--output", metavar="FILE", required=True, help="Write .csv, .tsv, .npy, .parquet, or - for CSV.")
@options.mapping
@click.option(
    "--missing",
    type=click.Choice(["error", "drop", "mean", "em"], case_sensitive=False),
    help="Refuse empty cells, or give their rows NaN.  [default: as in the fit]",
)
@options.reading
def command(**given: Any) -> None:
    """Put rows through a saved model. Its columns are found by name."""
    from isotrope.cli.applying import run

    run(given)
