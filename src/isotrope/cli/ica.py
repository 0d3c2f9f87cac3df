"""``isotrope ica``"""

from __future__ import annotations

from typing import Any

import click

from isotrope.cli import options


@click.command()
@options.count(
    "Look among a count (20) or a share of the variance (0.99) of principal components.  [default: the rank]"
)
@options.choice("--method", "auto", "fastica", "picard-o", "picard", help="Only picard lets the sources correlate.")
@options.choice("--fun", "logcosh", "exp", "cube", help="The measure of non-Gaussianity.")
@options.exclude
@click.option("--scale", is_flag=True, help="Standardise the columns before -k reduces them.")
@options.stopping(max_iter=2000)
@options.ddof
@options.seed
@options.fitting
def command(**given: Any) -> None:
    """Separate independent sources."""
    from isotrope.cli.fitting import run
    from isotrope.methods.ica.analysis import ICAOptions

    run(ICAOptions, given)
