"""``isotrope fa``"""

from __future__ import annotations

from typing import Any

import click

from isotrope.cli import options


@click.command()
@options.count('The number of factors. By default, what "parallel" analysis keeps.')
@click.option(
    "--method",
    type=click.Choice(["ml", "minres", "paf"], case_sensitive=False),
    default="ml",
    show_default=True,
    help="Maximum likelihood, minimum residual or principal axis.",
)
@click.option(
    "--rotation",
    type=click.Choice(["varimax", "quartimax", "promax", "oblimin", "geomin"], case_sensitive=False),
    help="The last three let the factors correlate.",
)
@click.option("--kaiser/--no-kaiser", default=None, help="Kaiser normalisation.  [default: for varimax and promax]")
@click.option(
    "--n-starts", type=int, default=20, show_default=True, help="Starts for the rotation, and for a doubtful fit."
)
@click.option(
    "--scores",
    type=click.Choice(["regression", "bartlett"], case_sensitive=False),
    default="regression",
    show_default=True,
    help="The kind of scores that -o writes.",
)
@click.option(
    "--correlation",
    type=click.Choice(["pearson", "polychoric"], case_sensitive=False),
    default="pearson",
    show_default=True,
    help="Polychoric correlations suit rating scales.",
)
@click.option("--n-obs", type=int, metavar="N", help="FILE is the covariance or correlation matrix of N rows.")
@click.option("--min-uniqueness", type=float, default=0.005, show_default=True, help="Where a Heywood case stops.")
@click.option("--tol", type=float, default=1e-6, show_default=True, help="The gradient that counts as converged.")
@click.option("--max-iter", type=int, default=10_000, show_default=True, help="Give up after this many steps.")
@options.seed
@options.fitting
def command(**given: Any) -> None:
    """Find the common factors."""
    from isotrope.cli.fitting import run
    from isotrope.methods.factors.analysis import MatrixOptions, RowOptions, check_missing

    check_missing(given["correlation"], given["missing"])
    if given["n_obs"] is None:
        run(RowOptions, given)
    elif given["output"] or given["plot"] or given["report"] or given["missing"] != "error":
        raise click.UsageError("-o, --plot, --report and --missing need rows, and --n-obs says that FILE is a matrix.")
    else:
        run(MatrixOptions, given)
