"""The commands that take a saved model: `apply` streams rows through it, and `export` writes it as ONNX."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import click
import numpy as np

from isotrope.cli import options
from isotrope.cli.console import note
from isotrope.cli.fitting import write_results
from isotrope.cli.inputs import check_outputs, open_files, options_from
from isotrope.core.arrays import FLOAT64, Array
from isotrope.core.errors import InputError, option
from isotrope.files.models.columns import open_columns
from isotrope.files.models.file import read_fitted
from isotrope.files.options import ReadOptions
from isotrope.methods.ica.analysis import ICAResult
from isotrope.methods.missing import POLICIES, MissingValues
from isotrope.methods.model import Model
from isotrope.methods.outliers import Outliers
from isotrope.methods.pca import PCAResult
from isotrope.methods.portable import Portable, scale_to_unit_length, zero_floor
from isotrope.sources.block import Block
from isotrope.sources.source import RowFunction, concatenated

_OUTLIER_COLUMNS = ("T2", "Q", "by_T2", "by_Q", "flagged")


@click.command()
@click.argument("model")
@options.writing(required=True)
@options.mapping
@click.option(
    "--missing",
    type=click.Choice(POLICIES, case_sensitive=False),
    help="Refuse empty cells, or give their rows NaN.  [default: as in the fit]",
)
@click.option("--outliers", is_flag=True, help="After a PCA's scores, write T2, Q, and which exceed their limits.")
@click.option("--alpha", type=float, default=0.01, show_default=True, help="The share of usual rows over each limit.")
@options.reading
def apply(**given: Any) -> None:
    """Put rows through a saved model. Its columns are found by name."""
    check_outputs(given, given["output"])
    if given["outliers"] and given["vector_column"] is not None:
        raise InputError("--vector-column would put T2, Q and the flags of --outliers into the vectors. Give only one.")
    inverse = given["inverse"]
    model, contents = read_fitted(given["model"])
    given["usual_id"] = contents.id_column
    given["time_axis"] = isinstance(model.result, ICAResult)
    model = _with_policy(_excluding(model, given["model"], given["exclude"], inverse), given["missing"])
    columns, scores = model.schema.labels, model.output_names
    taken, written = (scores, columns) if inverse else (columns, scores)
    named = inverse or model.schema.names is not None
    reading = replace(options_from(ReadOptions, given), flatten=model.schema.holds_images and not inverse)
    as_fitted = () if inverse else (model.schema.positions, contents.units)
    files = open_files(given, open_columns(given["files"], reading, taken, named, *as_fitted))
    if not inverse and len({model.schema.full_scale, files.schema.full_scale} - {None}) > 1:
        raise InputError(
            f"The model was fitted on values that reach {model.schema.full_scale:,.0f}, and those in "
            f"{files.files[0].name} reach {files.schema.full_scale:,.0f}. Convert them to the same bit depth."
        )
    # The columns are matched already, and more loosely than a model would: in any letter case.
    model = replace(model, schema=replace(model.schema, names=None))
    function, width = model.backward(files) if inverse else model.forward(files)
    if given["l2"]:
        function = partial(_at_unit_length, function, zero_floor(model, inverse, files.schema.dtype))
    if given["outliers"]:
        limits = _limits(model, given["model"], given["alpha"], inverse)
        judge = model.missing_values.guard(partial(_judge, model.result, limits))
        function, width = concatenated((function, width), (judge, len(_OUTLIER_COLUMNS)))
        written = [*written, *_OUTLIER_COLUMNS]
        note(f"The limits are {limits.t2_limit:.6g} for T2 and {limits.q_limit:.6g} for Q.")
    write_results(given, model, files, function, width, written)
    note(*files.notes)
    if given["output"] != "-":
        note(f"Wrote {files.n_rows or files.estimated_rows:,} x {width:,} to {given['output']}.")


@click.command()
@click.argument("model")
@click.argument("output", metavar="OUT.onnx")
@options.mapping
@options.choice("--dtype", "float32", "float64", help="The type of the graph's input and output.")
def export(model: str, output: str, inverse: bool, l2: bool, exclude: tuple[int, ...] | None, dtype: str) -> None:
    """Write a saved model as an ONNX graph."""
    from isotrope.files.models.onnx import write_onnx

    check_outputs({"model": model}, None, output)
    steps = Portable.of(_excluding(read_fitted(model)[0], model, exclude, inverse), inverse, l2, dtype)
    write_onnx(output, steps)
    note(f"Wrote {output}: {dtype} rows of {len(steps.input_names):,} -> {len(steps.output_names):,}.")


def _excluding(model: Model[Any], path: str, exclude: tuple[int, ...] | None, inverse: bool) -> Model[Any]:
    if exclude is None:
        return model
    if not isinstance(model.result, ICAResult):
        raise InputError(f"--exclude removes ICA's sources, and {path} is not an ICA model. --drop leaves out columns.")
    if inverse:
        raise InputError("--exclude takes rows and gives rows, so there are no scores for --inverse to start from.")
    return replace(model, result=model.result.excluding(exclude))


def _with_policy(model: Model[Any], policy: str | None) -> Model[Any]:
    if policy is None or policy == model.missing_values.policy:
        return model
    if policy in ("mean", "em"):
        raise InputError(
            f"{option('missing', policy)} needs a model that was fitted with it. "
            f"Fit again, or pass {option('missing', 'drop')}."
        )
    return replace(model, missing_values=MissingValues(policy, empty=model.schema.empty))


def _at_unit_length(function: RowFunction, floor: Array, block: Block, out: Any) -> None:
    function(block, out)
    scale_to_unit_length(out, floor)


def _limits(model: Model[Any], path: str, alpha: float, inverse: bool) -> Outliers:
    if not isinstance(model.result, PCAResult):
        raise InputError(f"--outliers needs a PCA, and {path} is not one. Save one with `isotrope pca -k K --save`.")
    if inverse:
        raise InputError("--outliers judges rows, and --inverse starts from scores. Give only one.")
    return Outliers.of(model.result, np.empty((0, 2)), alpha, training=False)


def _judge(components: PCAResult, limits: Outliers, block: Block, out: Any) -> None:
    # Compare in float64, as the estimator does, even if float32 is written.
    components.gaussian.distances(block, distances := block.empty(2, FLOAT64))
    found = replace(limits, t2=distances[:, 0], q=distances[:, 1])
    out[:] = np.column_stack([distances, found.by_t2, found.by_q, found.flagged])
