"""An unmixing in words: its warnings and its summary."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from isotrope.core.arrays import Array
from isotrope.core.errors import option
from isotrope.core.schema import Schema, listed
from isotrope.core.summary import Summary, TextTable
from isotrope.methods.ica.optimisers import Descent

if TYPE_CHECKING:
    from isotrope.methods.ica.analysis import ICAMethod, ICAResult

# A reader picks the sources to remove from the summary, so it lists all those of a dense EEG cap.
_SOURCES_SHOWN = 256
# A message names more sources than it would columns, since the reader has to act on each.
_NAMES_SHOWN = 20


def _named(components: Any) -> str:
    return listed(components, "IC{}".format, _NAMES_SHOWN)


def warning_notes(options: ICAMethod, descent: Descent, looking_gaussian: Array) -> list[str]:
    """Return what a reader should be warned of."""
    gaussian, notes = np.flatnonzero(looking_gaussian), []
    if not descent.gradient_norm <= options.tol:
        advice = option("method", "auto") if options.method == "fastica" else f"a larger {option('max_iter')}"
        notes.append(
            f"ICA did not converge: after {descent.n_iter:,} steps the gradient norm is "
            f"{descent.gradient_norm:.2g}, above {option('tol', options.tol)}. Try {advice}, or fewer components."
        )
        if len(gaussian) < 2:
            notes[0] += f" {'Only ' + _named(gaussian) if len(gaussian) else 'No component'} looks Gaussian."
    if len(gaussian) > 1:
        said = f"{_named(gaussian)} look Gaussian, so any mixture of them would do as well."
        notes = [" ".join([*notes, said])]
    return notes


def summarise(found: ICAResult, schema: Schema) -> Summary:
    options, facts = found.options, list(found.notes)
    if found.converged:
        facts.insert(0, f"Converged: the gradient norm on all the rows is {found.gradient_norm:.2g}.")
    if options.exclude is not None:
        facts.append(f"The output is the input with {_named(options.exclude) or 'nothing'} removed.")
    shapes = np.where(
        found.gaussian_looking, "Gaussian", np.where(found.kurtosis > 0, "super-Gaussian", "sub-Gaussian")
    )
    rows = [
        [name, f"{found.shares[at]:.2%}", f"{found.skewness[at]:z.2f}", f"{found.kurtosis[at]:z.2f}", str(shapes[at])]
        for at, name in enumerate(found.names)
    ]
    table = TextTable if len(rows) <= _SOURCES_SHOWN else TextTable.shortened
    shape = f"{found.centre.rows:,} x {schema.width:,} -> {len(rows):,}"
    header = ["", "share", "skewness", "excess kurtosis", "looks"]
    return Summary(f"ICA ({options.method}, {options.fun}): {shape}", facts, [table("Sources", header, rows)])
