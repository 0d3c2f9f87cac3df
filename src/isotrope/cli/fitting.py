"""What every fitting command does: read, fit, write what was asked for, and say what was found."""

from __future__ import annotations

import time
from typing import Any

import click

from isotrope.cli.console import note, print_json
from isotrope.cli.inputs import check_outputs, fitting_source, open_files, options_from
from isotrope.cli.pictures import check_pictures, write_pictures
from isotrope.core.errors import InputError
from isotrope.core.summary import Summary
from isotrope.files.ahead import ahead
from isotrope.files.atomic import all_or_none
from isotrope.files.source import Files
from isotrope.files.writers import WRITERS, write_rows
from isotrope.methods.counts import component_counts, counts_table
from isotrope.methods.model import Model
from isotrope.sources.source import RowFunction


def run(kind: type[Any], given: dict[str, Any]) -> None:
    """Fit the method whose options are of this ``kind``."""
    outputs = [given[name] for name in ("output", "save", "plot", "report")]
    check_outputs(given, *outputs, as_json=given["as_json"])
    check_pictures(given)
    if (given["save"] or "").lower().endswith((*WRITERS, ".xlsx")):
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
    note(*files.dataset.notes)
    if given["save"]:
        from isotrope.files.models.file import Contents, write_model

        write_model(given["save"], Contents(model))
    if output:
        write_results(output, files, *model.forward(files), model.output_names)
    seconds = time.perf_counter() - started
    if given["as_json"]:
        note(model.gaps.note())
        print_json(_figures(model) | ({"counts": component_counts(model.result)} if given.get("counts") else {}))
    else:
        summary = model.summary()
        tables = [*summary.tables, counts_table(model.result)] if given.get("counts") else summary.tables
        click.echo(Summary(f"{summary.headline} in {seconds:.2f} s", summary.facts, tables), err=output == "-")
    write_pictures(model, files, given)


def _figures(model: Model[Any]) -> dict[str, Any]:
    return {
        "n_rows": model.result.centre.rows,
        "n_features": model.layout.width,
        "n_components": len(model.output_names),
        "columns": model.layout.names,
        "missing": {"policy": model.gaps.policy, "rows": model.gaps.rows, "cells_filled": model.gaps.cells},
    } | model.result.figures()


def write_results(path: str, files: Files, function: RowFunction, width: int, names: list[str]) -> None:
    """Stream a function of the rows to a file, beside their IDs and labels. Reading, work and writing overlap."""
    write_rows(path, ahead(files.mapped(function, width)), names, files.dataset.id_name, files.dataset.label_name)
