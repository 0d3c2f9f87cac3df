"""The commands that fit a method. Each is built from the method's options, and reads, fits, writes and summarises."""

from __future__ import annotations

import time
from dataclasses import replace
from typing import Any

import click

from isotrope.cli import options
from isotrope.cli.console import note, print_json
from isotrope.cli.inputs import check_outputs, fitting_source, open_files, options_from
from isotrope.cli.pictures import check_pictures, needs_rows, write_pictures
from isotrope.compute.workers import ahead
from isotrope.core.errors import InputError
from isotrope.core.schema import Schema
from isotrope.core.summary import Summary
from isotrope.files.atomic import all_or_none
from isotrope.files.dataset import Dataset
from isotrope.files.writers import WRITERS, check_medium, check_writable, write_rows
from isotrope.methods.counts import component_counts, counts_table
from isotrope.methods.model import Model
from isotrope.sources.source import InMemory, RowFunction


def pca() -> click.Command:
    from isotrope.methods.pca import PCAMethod

    counts = click.option("--counts", is_flag=True, help="Also show how many components each of the usual rules keeps.")
    return _command(PCAMethod, "Find the principal components.", counts)


def whiten() -> click.Command:
    from isotrope.methods.whitening import WhiteningMethod

    return _command(WhiteningMethod, "Make the covariance the identity.")


def ica() -> click.Command:
    from isotrope.methods.ica.analysis import ICAMethod

    def run_on_signals(kind: type[Any], given: dict[str, Any]) -> None:
        run(kind, given | {"time_axis": True})

    return _command(ICAMethod, "Separate independent sources.", action=run_on_signals)


def fa() -> click.Command:
    from isotrope.methods.factors.analysis import FactorMethod, MatrixFactorMethod, check_missing

    def run_either(kind: type[Any], given: dict[str, Any]) -> None:
        check_missing(given["correlation"], given["missing"])
        if given["n_obs"] is not None and (
            given["output"] or given["rebuilt"] or needs_rows(given) or given["missing"] != "error"
        ):
            raise click.UsageError(
                "-o, --rebuilt, --report, --missing and plots of scores need rows, but --n-obs makes FILE a matrix."
            )
        run(kind if given["n_obs"] is None else MatrixFactorMethod, given)

    n_obs = click.option(
        "--n-obs", type=int, metavar="N", help="FILE is the covariance or correlation matrix of N rows."
    )
    return _command(FactorMethod, "Find the common factors.", n_obs, run_either)


def _command(
    kind: type[Any], help: str, extra: options.Decorator = lambda command: command, action: Any = None
) -> click.Command:
    @click.command(help=help)
    @options.declared(kind)
    @extra
    @(options.missing_or_pairwise if getattr(kind, "takes_pairwise", False) else options.missing)
    @options.fitting
    def command(**given: Any) -> None:
        (action or run)(kind, given)

    return command


def run(kind: type[Any], given: dict[str, Any]) -> None:
    """Fit the method whose options are of this ``kind``."""
    outputs = [given[name] for name in ("output", "rebuilt", "save", "loadings", "report")]
    outputs += [path for _, path in given["plot"]]
    check_outputs(given, *outputs, as_json=given["as_json"])
    check_pictures(given)
    if given["rebuilt"] == "-":
        raise InputError("--rebuilt needs a file. Only -o writes to standard output.")
    if given["rebuilt"]:
        check_writable(given["rebuilt"])
    if (given["save"] or "").lower().endswith(tuple(WRITERS)):
        raise InputError(f"{given['save']} is the name of a table. -o writes the scores; name a model like model.npz.")
    with all_or_none():
        _fit_and_write(kind, given)
    if written := [path for path in outputs if path and path != "-"]:
        note(f"Wrote {', '.join(written)}.")


def _fit_and_write(kind: type[Any], given: dict[str, Any]) -> None:
    started, output = time.perf_counter(), given["output"]
    files = open_files(given)
    for path in filter(None, (output, given["rebuilt"])):
        check_medium(path, files.schema)
    with fitting_source(files, given) as source:
        model = Model.fit(options_from(kind, given), source, given["missing"])
    note(*files.notes)
    if given["save"]:
        from isotrope.files.models.file import Contents, write_model

        write_model(given["save"], Contents(model, id_column=files.id_column, units=files.units))
    if output:
        write_results(given, model, files, *model.forward(files), model.output_names)
    if given["rebuilt"]:
        _write_rebuilt(given["rebuilt"], model, files)
    seconds = time.perf_counter() - started
    if given["as_json"]:
        note(model.missing_values.note())
        print_json(_figures(model) | ({"counts": component_counts(model.result)} if given.get("counts") else {}))
    else:
        summary = model.summary()
        tables = [*summary.tables, counts_table(model.result)] if given.get("counts") else summary.tables
        click.echo(
            Summary(f"{summary.headline} in {seconds:.2f} s", summary.facts, tables),
            err="-" in (output, given["loadings"]),
        )
    write_pictures(model, files, given)


def _figures(model: Model[Any]) -> dict[str, Any]:
    return {
        "n_rows": model.result.centre.rows,
        "n_features": model.schema.width,
        "n_components": len(model.output_names),
        "columns": model.schema.names,
        "missing": {
            "policy": model.missing_values.policy,
            "rows": model.missing_values.rows,
            "cells_filled": model.missing_values.cells,
        },
    } | model.result.figures()


def write_results(
    given: dict[str, Any], model: Model[Any], files: Dataset, function: RowFunction, width: int, names: list[str]
) -> None:
    """Stream a function of the rows to a file, beside their IDs and labels. Reading, work and writing overlap."""
    fitted, inverse = model.schema, given.get("inverse", False)
    schema = Schema.of(width, files.dtype)
    if inverse or (width == fitted.width and model.output_names == fitted.labels):
        # Whitened rows are still images, but no longer in an image's units.
        in_units = (inverse or _cleans(model)) and not given.get("l2")
        shape = fitted.image_shape or (None if inverse else files.image_shape)
        schema = replace(schema, image_shape=shape, full_scale=fitted.full_scale if in_units else None)
    write_rows(
        given["output"],
        ahead(files.mapped(function, width)),
        names,
        files.id_name,
        files.label_name,
        vector_column=given["vector_column"],
        schema=replace(schema, sample_rate=files.schema.sample_rate or fitted.sample_rate),
    )


def _write_rebuilt(path: str, model: Model[Any], files: Dataset) -> None:
    blocks = files.mapped(*model.forward(files))
    if not _cleans(model):
        blocks = (replace(block, values=model.inverse_transform(InMemory.of(block.values))) for block in blocks)
    write_rows(path, ahead(blocks), files.schema.labels, files.id_name, files.label_name, schema=files.schema)


def _cleans(model: Model[Any]) -> bool:
    """Say whether a model gives the rows themselves, less some sources, in place of scores."""
    return getattr(model.result.options, "exclude", None) is not None
