"""``isotrope whiten``"""

from __future__ import annotations

from typing import Any

import click

from isotrope.cli import options


@click.command()
@options.choice("--method", "zca", "pca", "cholesky", "zca-cor", "pca-cor", help="zca stays closest to the input.")
@options.count("Reduce to a count (50) or a share of the variance (0.95).")
@click.option("--eps", type=float, default=0.0, help="Add this to every variance.")
@click.option("--power", type=float, default=0.5, help="From 0, which does nothing, to 0.5, which whitens fully.")
@click.option("--shrinkage", type=click.Choice(["auto"]), help="Cross-validate the variances, to spare the noise.")
@options.ddof
@options.solver
@options.seed
@options.fitting
def command(**given: Any) -> None:
    """Make the covariance the identity."""
    from isotrope.cli.fitting import run
    from isotrope.methods.whitening import WhiteningOptions

    run(WhiteningOptions, given)
