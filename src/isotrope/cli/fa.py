"""``isotrope fa``"""

from __future__ import annotations

from typing import Any

import click

from isotrope.cli import options


@click.command()
@options.count('The number of factors. By default, what "parallel" analysis keeps.')
@options.choice("--method", "ml", "minres", "paf", help="Maximum likelihood, minimum residual or principal axis.")
@click.option(
    "--rotation",
    type=click.Choice(["varimax", "quartimax", "promax", "oblimin", "geomin"], case_sensitive=False),
    help="The last three let the factors correlate.",
)
@click.option("--kaiser/--no-kaiser", default=None, help="Kaiser normalisation.  [default: for varimax and promax]")
@click.option(
    "--n-starts", type=int, default=20, show_default=True, help="Starts for the rotation, and for a doubtful fit."
)
@options.choice("--scores", "regression", "bartlett", help="The kind of scores that -o writes.")
@options.choice("--correlation", "pearson", "polychoric", help="Polychoric correlations suit rating scales.")
@click.option("--n-obs", type=int, metavar="N", help="FILE is the covariance or correlation matrix of N rows.")
@click.option("--min-uniqueness", type=float, default=0.005, show_default=True, help="Where a Heywood case stops.")
@options.stopping(max_iter=10_000)
@options.seed
@options.fitting
def command(**given: Any) -> None:
    """Find the common factors."""
    from isotrope.cli.fitting import run
    from isotrope.methods.factors.analysis import FactorOptions, MatrixOptions, check_missing

    check_missing(given["correlation"], given["missing"])
    if given["n_obs"] is None:
        run(FactorOptions, given)
    elif given["output"] or given["plot"] or given["report"] or given["missing"] != "error":
        raise click.UsageError("-o, --plot, --report and --missing need rows, and --n-obs says that FILE is a matrix.")
    else:
        run(MatrixOptions, given)
