"""``isotrope cov``"""

from __future__ import annotations

from typing import Any

import click

from isotrope.cli import options
from isotrope.cli.console import note, print_json
from isotrope.cli.inputs import check_outputs, fitting_source, open_files
from isotrope.core.errors import check_amount
from isotrope.files.writers import write_rows
from isotrope.methods.imputation import complete_moments
from isotrope.sources.block import Block


@click.command()
@click.option("--corr", is_flag=True, help="Give the correlations.")
@options.ddof
@options.reading
@options.scheduler
@options.missing
@click.option("-o", "--output", metavar="FILE", help="Write the matrix: .csv, .tsv, .xlsx, .npy or .parquet.")
@options.as_json
def cov(corr: bool, ddof: float, missing: str, output: str | None, as_json: bool, **given: Any) -> None:
    """Print the covariance matrix, as CSV."""
    check_amount("ddof", ddof)
    check_outputs(given, output if as_json else output or "-", as_json=as_json)
    files = open_files(given)
    with fitting_source(files, given) as source:
        moments, missing_values = complete_moments(source, missing, ddof=0 if corr else ddof)
    matrix = moments.correlation() if corr else moments.covariance(ddof)
    note(*files.notes, missing_values.counted(source.n_rows, moments.centre.rows).note())
    names = files.schema.labels
    if output or not as_json:
        named = None if output and output.lower().endswith(".npy") else names
        write_rows(output or "-", [Block.of(matrix, named)], names, id_name="column" if named else None)
    if as_json:
        shape = {"n_rows": moments.centre.rows, "n_features": len(names), "columns": files.schema.names}
        print_json(shape | {"mean": moments.mean, "correlation" if corr else "covariance": matrix})
