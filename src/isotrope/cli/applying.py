"""What `isotrope apply` does: find a saved model's columns in some files, and stream their rows through it."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from isotrope.cli.console import note, progress
from isotrope.cli.fitting import write_results
from isotrope.cli.inputs import check_outputs, options_from
from isotrope.core.arrays import Array
from isotrope.core.errors import InputError, option
from isotrope.files.models.columns import open_columns
from isotrope.files.models.file import read_fitted
from isotrope.files.options import ReadOptions
from isotrope.files.source import Files
from isotrope.methods.gaps import Gaps
from isotrope.methods.ica.analysis import Sources
from isotrope.methods.model import Model
from isotrope.methods.portable import scale_to_unit_length, zero_floor
from isotrope.sources.block import Block
from isotrope.sources.open import as_source
from isotrope.sources.source import RowFunction


def run(given: dict[str, Any]) -> None:
    check_outputs(given, given["output"])
    inverse = given["inverse"]
    model = _with_policy(saved_model(given["model"], given["exclude"], inverse), given["missing"])
    taken, written = [model.layout.labels, model.output_names][:: -1 if inverse else 1]
    named = inverse or model.layout.names is not None
    files = Files(open_columns(given["files"], options_from(ReadOptions, given), taken, named), progress)
    as_source(files, device=given["device"])
    # The columns are matched already, and more loosely than a model would: in any letter case.
    model = replace(model, layout=replace(model.layout, names=None))
    function, width = model.backward(files) if inverse else model.forward(files)
    if given["l2"]:
        function = partial(_at_unit_length, function, zero_floor(model, inverse, files.layout.dtype))
    write_results(given["output"], files, function, width, written)
    note(*files.dataset.notes)
    if given["output"] != "-":
        note(f"Wrote {files.n_rows or files.estimated_rows:,} x {width:,} to {given['output']}.")


def saved_model(path: str, exclude: tuple[int, ...] | None, inverse: bool) -> Model[Any]:
    model = read_fitted(path)
    if exclude is None:
        return model
    if not isinstance(model.result, Sources):
        raise InputError(f"--exclude removes ICA's sources, and {path} is not an ICA model. --drop leaves out columns.")
    if inverse:
        raise InputError("--exclude takes rows and gives rows, so there are no scores for --inverse to start from.")
    return replace(model, result=model.result.excluding(exclude))


def _with_policy(model: Model[Any], policy: str | None) -> Model[Any]:
    if policy is None or policy == model.gaps.policy:
        return model
    if policy in ("mean", "em"):
        raise InputError(
            f"{option('missing', policy)} needs a model that was fitted with it. "
            f"Fit again, or pass {option('missing', 'drop')}."
        )
    return replace(model, gaps=Gaps(policy))


def _at_unit_length(function: RowFunction, floor: Array, block: Block, out: Any) -> None:
    function(block, out)
    scale_to_unit_length(out, floor)
