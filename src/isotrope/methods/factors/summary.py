"""A factor model in words: its warnings and its summary."""

from __future__ import annotations

from math import isnan
from typing import TYPE_CHECKING

import numpy as np

from isotrope.core.arrays import Array
from isotrope.core.errors import option
from isotrope.core.loadings import FACTORS_SHOWN, ITEMS_SHOWN, Loadings
from isotrope.core.schema import Schema
from isotrope.core.summary import Summary, TextTable, correlation_table, variance_table
from isotrope.methods.factors.extraction import Extraction
from isotrope.methods.factors.fit_statistics import FitStatistics, degrees_of_freedom, scale_keys
from isotrope.methods.factors.observed import Observed, column_names
from isotrope.methods.factors.rotation import Rotated

if TYPE_CHECKING:
    from isotrope.methods.factors.analysis import FactorMethod, FactorResult


def warning_notes(
    options: FactorMethod, observed: Observed, extraction: Extraction, rotated: Rotated, heywood: Array
) -> list[str]:
    """Return what a reader should be warned of."""
    schema, (d, k), notes = observed.standardization.schema, extraction.loadings.shape, []
    if len(constant := np.flatnonzero(observed.standardization.sum_of_squares == 0)):
        notes.append(f"Left out constant column(s) {column_names(schema, constant)}: their loadings are 0.")
    if (dof := degrees_of_freedom(d, k)) < 0:
        most = sum(degrees_of_freedom(d, fewer) >= 0 for fewer in range(1, k))
        notes.append(
            f"Too few degrees of freedom ({dof}): {d} columns can identify at most {most} factor(s), not {k}. "
            "Other loadings would fit just as well."
        )
    if heywood.any():
        notes.append(
            f"Heywood case: the uniqueness of column(s) {column_names(schema, np.flatnonzero(heywood))} is at its "
            f"bound, {option('min_uniqueness', options.min_uniqueness)}. There may be too many factors or too few "
            "rows, or columns that repeat one another."
        )
    if extraction.beat_first_start:
        notes.append(
            "The likelihood has several maxima, which is a sign of too many factors. The highest that was found is "
            f"given; {option('n_starts', 1)} stops at the first."
        )
    if empty := np.count_nonzero(~extraction.loadings.any(axis=0)):
        notes.append(f"{empty} factor(s) have nothing left to explain, and their loadings are 0.")
    if not extraction.converged and extraction.n_iter < options.max_iter:
        notes.append(
            f"The fit stalled after {extraction.n_iter:,} steps, short of converging: no further step improved it. "
            f"Try fewer factors, a larger {option('min_uniqueness')}, or leaving out columns that repeat one another."
        )
    elif not extraction.converged:
        notes.append(f"The fit had not converged after {extraction.n_iter:,} steps. Raise {option('max_iter')}.")
    if not rotated.converged:
        notes.append(f"The {options.rotation} rotation did not converge. Try fewer factors.")
    return notes


def summarise(found: FactorResult, schema: Schema) -> Summary:
    options, names = found.options, found.output_names(schema)
    how = [options.method, options.rotation or "unrotated", *["polychoric"] * (options.correlation == "polychoric")]
    chosen = ", chosen by parallel analysis," if options.n_components in (None, "parallel") else ""
    facts = [f"{len(names)} factor(s){chosen} explain {found.shares.sum():.2%} of the standardised variance."]
    facts += [*_fit_facts(found.statistics), *found.notes]

    tables = [variance_table(names, found.variances, found.shares, ".3f")]
    shown, oblique = names[:FACTORS_SHOWN], np.triu(found.factor_correlation, 1).any()
    loadings = Loadings.of(schema.labels, found.standardization.scaled_stds, found.loadings[:, : len(shown)])
    title, header = "Pattern loadings" if oblique else "Loadings", [*shown, "communality", "uniqueness"]
    if schema.names or schema.width <= ITEMS_SHOWN:
        loadings = loadings.strongest(ITEMS_SHOWN).sorted()
        tables.append(loadings.table(title, header, "z.3f", found.communalities, found.uniquenesses))
    tables += correlation_table("Factor correlations", names, found.factor_correlation)
    # Unrotated factors do not sort the items into scales.
    if options.rotation or len(names) == 1:
        tables.append(_reliability(found, names))
    shape = f"{found.centre.rows:,} x {schema.width:,} -> {len(names):,}"
    return Summary(f"Factor analysis ({', '.join(how)}): {shape}", facts, tables)


def _reliability(found: FactorResult, names: list[str]) -> TextTable:
    counts = np.count_nonzero(scale_keys(found.loadings), axis=0)
    rows = [
        [name, f"{count:,}", *("" if isnan(value) else f"{value:.3f}" for value in values)]
        for name, count, *values in zip(names, counts, found.alpha, found.omega, strict=True)
    ]
    return TextTable.shortened("Reliability of each factor's items", ["", "items", "alpha", "omega"], rows)


def _fit_facts(fit: FitStatistics) -> list[str]:
    if isnan(fit.bartlett_chi2):
        return ["The correlation matrix is singular, so there are no tests of fit."]
    test = (
        f"The fit cannot be tested on {fit.dof:,} degrees of freedom."
        if isnan(fit.chi2)
        else f"Chi-square {fit.chi2:,.2f} on {fit.dof:,} degrees of freedom (p = {fit.p_value:.3g}). "
        f"RMSEA {fit.rmsea:.3f}, TLI {fit.tli:.3f}, BIC {fit.bic:,.2f}."
    )
    sphericity = f"chi-square {fit.bartlett_chi2:,.2f} (p = {fit.bartlett_p_value:.3g})"
    return [test, f"KMO {fit.kmo:.3f}. Bartlett's test of no correlation: {sphericity}."]
