"""The commands that fit a method. Each is built from the method's options, and does the same: read, fit, write what
was asked for, and say what was found.
"""

from __future__ import annotations

import time
from typing import Any

import click

from isotrope.cli import options
from isotrope.cli.console import note, print_json
from isotrope.cli.inputs import check_outputs, fitting_source, open_files, options_from
from isotrope.cli.pictures import check_pictures, needs_rows, write_pictures
from isotrope.compute.workers import ahead
from isotrope.core.errors import InputError
from isotrope.core.summary import Summary
from isotrope.files.atomic import all_or_none
from isotrope.files.dataset import Dataset
from isotrope.files.writers import WRITERS, write_rows
from isotrope.methods.counts import component_counts, counts_table
from isotrope.methods.model import Model
from isotrope.sources.source import RowFunction


def pca() -> click.Command:
    from isotrope.methods.pca import PCAMethod

    counts = click.option("--counts", is_flag=True, help="Also show how many components each of the usual rules keeps.")
    return _command(PCAMethod, "Find the principal components.", counts)


def whiten() -> click.Command:
    from isotrope.methods.whitening import WhiteningMethod

    return _command(WhiteningMethod, "Make the covariance the identity.")


def ica() -> click.Command:
    from isotrope.methods.ica.analysis import ICAMethod

    return _command(ICAMethod, "Separate independent sources.")


def fa() -> click.Command:
    from isotrope.methods.factors.analysis import FactorMethod, MatrixFactorMethod, check_missing

    def run_either(kind: type[Any], given: dict[str, Any]) -> None:
        check_missing(given["correlation"], given["missing"])
        if given["n_obs"] is not None and (given["output"] or needs_rows(given) or given["missing"] != "error"):
            raise click.UsageError(
                "-o, --report, --missing and plots of scores need rows, and --n-obs says that FILE is a matrix."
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
    @options.fitting
    def command(**given: Any) -> None:
        (action or run)(kind, given)

    return command


def run(kind: type[Any], given: dict[str, Any]) -> None:
    """Fit the method whose options are of this ``kind``."""
    outputs = [given[name] for name in ("output", "save", "loadings", "report")] + [path for _, path in given["plot"]]
    check_outputs(given, *outputs, as_json=given["as_json"])
    check_pictures(given)
    if (given["save"] or "").lower().endswith(tuple(WRITERS)):
        raise InputError(f"{given['save']} is the name of a table. -o writes the scores; name a model like model.npz.")
    with all_or_none():
        _fit_and_write(kind, given)
    if written := [path for path in outputs if path and path != "-"]:
        note(f"Wrote {', '.join(written)}.")


def _fit_and_write(kind: type[Any], given: dict[str, Any]) -> None:
    started, output = time.perf_counter(), given["output"]
    files = open_files(given)
    with fitting_source(files, given) as source:
        model = Model.fit(options_from(kind, given), source, given["missing"])
    note(*files.notes)
    if given["save"]:
        from isotrope.files.models.file import Contents, write_model

        write_model(given["save"], Contents(model))
    if output:
        write_results(given, files, *model.forward(files), model.output_names)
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


def write_results(given: dict[str, Any], files: Dataset, function: RowFunction, width: int, names: list[str]) -> None:
    """Stream a function of the rows to a file, beside their IDs and labels. Reading, work and writing overlap."""
    blocks = ahead(files.mapped(function, width))
    write_rows(given["output"], blocks, names, files.id_name, files.label_name, vector_column=given["vector_column"])
