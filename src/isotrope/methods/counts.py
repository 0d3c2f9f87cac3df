"""How many components each of the usual rules would keep."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from isotrope.core.arrays import FLOAT64, Vector
from isotrope.core.standardization import TOLERANCES, Standardization
from isotrope.core.summary import TextTable
from isotrope.core.truncation import Bounds, Truncation
from isotrope.methods.parallel import parallel_count, parallel_thresholds
from isotrope.methods.pca import PCAResult


def component_counts(components: PCAResult) -> dict[str, int]:
    """Apply every rule for which the fit knows the singular values well enough."""
    standardization, options, bounds = components.spectrum.standardization, components.options, components.bounds
    shares = {f"{share:.0%} of the variance": Truncation(share=share) for share in (0.8, 0.95)}
    if bounds is None or not standardization.total:
        kept = components.spectrum.values
        return {
            name: count
            for name, truncation in shares.items()
            if (count := truncation.reached(kept, standardization.total)) <= len(kept)
        }
    shares["keep_info 0.8"] = Truncation(share=0.8, power=1)
    counts = {
        name: bounds.agreed_count(partial(truncation.reached, total_variance=standardization.total))
        for name, truncation in shares.items()
    }
    varying = int(np.count_nonzero(standardization.sum_of_squares))
    counts["Kaiser (above the mean variance)"] = bounds.agreed_count(partial(_kaiser, standardization, varying))
    standardised: Bounds | None = bounds
    if not (options.center and options.scale):
        standardised = components.bounds_under(replace(options.request(), center=True, scale=True))
    if standardised:
        thresholds = parallel_thresholds(standardization.height, varying, options.random_state)
        counts["Parallel analysis"] = standardised.agreed_count(
            lambda values: parallel_count(values**2 / standardization.dof, thresholds)
        )
    counts["Gavish-Donoho"] = bounds.agreed_count(partial(_gavish_donoho, standardization, varying))
    rank = components.spectrum.rank  # Past it there is only rounding, which no rule should count.
    return {name: min(count, rank or count) for name, count in counts.items() if count is not None}


def counts_table(components: PCAResult) -> TextTable:
    rows = [[rule, f"{count:,}"] for rule, count in component_counts(components).items()]
    return TextTable("How many components", ["rule", "keeps"], rows)


def _kaiser(standardization: Standardization, varying: int, values: Vector) -> int:
    # A value that equals the mean, as all do in whitened data, is not above it, whichever way its last digits fell.
    return int(np.count_nonzero(values > (1 + TOLERANCES[FLOAT64][0]) * np.sqrt(standardization.total / varying)))


def _gavish_donoho(standardization: Standardization, varying: int, values: Vector) -> int:
    """Count the values above the best hard threshold for white noise of unknown level, by their cubic fit to it."""
    short, long = sorted((standardization.height, varying))
    threshold = np.polyval([0.56, -0.95, 1.82, 1.43], short / long) * np.median(values[:short])
    return int(np.count_nonzero(values > max(threshold, TOLERANCES[standardization.schema.dtype][1] * values[0])))
