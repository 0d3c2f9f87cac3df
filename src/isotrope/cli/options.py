"""The options that the commands share."""

from __future__ import annotations

import csv
from collections.abc import Callable
from contextlib import suppress
from dataclasses import Field, fields
from functools import reduce
from typing import Any

import click

from isotrope.core.options import is_flag
from isotrope.methods.missing import PAIRWISE, POLICIES

Decorator = Callable[[Any], Any]
PLOTS = ("scatter", "scatter2d", "biplot", "scree", "cv", "loadings", "traces", "reconstruction")


def _together(*decorators: Decorator) -> Decorator:
    return lambda command: reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def _rows(context: click.Context, parameter: click.Parameter, text: str | None) -> slice:
    try:
        ends = [int(end) if end.strip() else None for end in (text or ":").split(":")]
    except ValueError:
        ends = []
    if len(ends) not in (2, 3):
        raise click.BadParameter(f"{text!r} is not a range such as 5000: or 100:200.")
    return slice(*ends)


def _names(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(name for names in csv.reader(given, skipinitialspace=True) for name in names)


def _count(context: click.Context, parameter: click.Parameter, text: str | None) -> int | float | str | None:
    if text is None:
        return None
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        return float(text.removesuffix("%") + "e-2" if text.endswith("%") else text)
    return text


def _indices(context: click.Context, parameter: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(int(part.strip().removeprefix("IC")) for part in text.split(",") if part)
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a list of components such as 0,3.") from None


def _plots(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[tuple[str, str]]:
    """Return each plot's kind and path."""
    plots = []
    for text in given:
        kind, mark, path = text.partition("=")
        if not (mark and kind.isalnum()):
            kind, path = PLOTS[0], text
        if kind not in PLOTS:
            raise click.BadParameter(
                f"{kind!r} is not one of {', '.join(PLOTS)}. If it is part of a path, start with ./"
            )
        plots.append((kind, path))
    return plots


def declared(kind: Any) -> Decorator:
    """Offer each option that a method declares."""
    return _together(*map(_flag_for, fields(kind)))


def _flag_for(option: Field[Any]) -> Decorator:
    name, help, choices = "--" + option.name.replace("_", "-"), option.metadata["help"], option.metadata["choices"]
    if option.name == "n_components":
        return click.option("-k", name, callback=_count, metavar="K", help=help)
    if option.name == "random_state":
        return click.option(
            "--seed", option.name, type=click.IntRange(0), default=option.default, metavar="N", help=help
        )
    if option.name == "exclude":
        return exclude
    if is_flag(option):
        negatable = "" if option.default is False else f"/--no-{name[2:]}"
        return click.option(name + negatable, is_flag=True, default=option.default, help=help)
    number = int if str(option.type).startswith("int") else float
    kind = click.Choice(list(filter(None, choices)), case_sensitive=False) if choices else number
    return click.option(name, type=kind, default=option.default, show_default=True, help=help)


def choice(name: str, *choices: str, help: str | None = None) -> Decorator:
    """Offer one of some words, of which the first is the default."""
    kind = click.Choice(choices, case_sensitive=False)
    return click.option(name, type=kind, default=choices[0], show_default=True, help=help)


def writing(required: bool) -> Decorator:
    formats = "Write the scores: .csv, .tsv, .xlsx, .npy, .parquet, .png, .jpg, .wav, FOLDER/, or - for CSV."
    return _together(
        click.option("-o", "--output", metavar="FILE", required=required, help=formats),
        click.option("--vector-column", metavar="NAME", help="In Parquet, write them as one column of lists."),
    )


ddof = click.option("--ddof", type=float, default=1, help="Variances divide by n - ddof.  [default: 1]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as one JSON object.")
missing = choice("--missing", *POLICIES, help="Refuse empty cells, drop their rows, or fill them in.")
missing_or_pairwise = choice(
    "--missing",
    *POLICIES,
    PAIRWISE,
    help="Refuse empty cells, drop their rows, fill them in, or correlate pair by pair.",
)
exclude = click.option(
    "--exclude",
    callback=_indices,
    metavar="0,3",
    help="Give the rows without these ICA sources, in place of the sources.",
)
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Fit on this Dask cluster, whose workers see the same paths."
)

mapping = _together(
    click.option("--inverse", is_flag=True, help="Rebuild rows from their scores."),
    click.option("--l2", is_flag=True, help="Scale each row that comes out to length 1. A zero row stays zero."),
    exclude,
)

reading = _together(
    click.argument("files", metavar="FILE...", nargs=-1, required=True),
    click.option("--rows", callback=_rows, metavar="FROM:TO", help="Use a range of the rows, counted from 0."),
    click.option("--columns", multiple=True, callback=_names, metavar="A,B,C:F", help="Analyse only these columns."),
    click.option("--drop", multiple=True, callback=_names, metavar="A,B,C:F", help="Leave these columns out."),
    click.option("--id", metavar="COLUMN", help="The column that names each row."),
    click.option("--label", metavar="COLUMN", help="The column that groups the rows."),
    click.option("--labels", metavar="FILE", help="A sample sheet to take --label from, or a label for each row."),
    click.option("--column", metavar="COLUMN", help="The Parquet column whose lists are the rows."),
    click.option("--sheet", help="The workbook's sheet."),
    click.option("--array", metavar="NAME", help="The array in an HDF5, Zarr or .mat file."),
    click.option("--transpose", is_flag=True, help="The variables are in rows, as genes or channels often are."),
    click.option("--separator", metavar="MARK", help='What parts the cells: a mark, "tab" or "space".'),
    click.option("--decimal", metavar="MARK", help='The decimal mark, "." or ",".'),
    click.option("--encoding", help="The text encoding."),
    click.option("--header/--no-header", default=None, help="Whether the first row names the columns."),
    click.option("--skip", default="0", metavar="LINES", help="Leave out so many top lines, or ranges: 2:3,40:"),
    click.option("--keep-totals", is_flag=True, help="Read rows that look like totals as data."),
    click.option("--device", help="Multiply on this torch device, such as cuda."),
)

fitting = _together(
    reading,
    scheduler,
    writing(required=False),
    click.option("--rebuilt", metavar="FILE", help="Write the rows as rebuilt from their scores, in any format of -o."),
    click.option("--save", metavar="MODEL", help="Write the model, for `isotrope apply` and `iso.load`."),
    click.option("--loadings", metavar="FILE", help="Write every column's loadings, in any format that -o takes."),
    click.option(
        "--plot",
        multiple=True,
        callback=_plots,
        metavar="[KIND=]PNG",
        help=f"Draw a plot: {', '.join(PLOTS)}. The default is the first. Repeat it for more.",
    ),
    click.option(
        "--plot-axes", multiple=True, callback=_names, metavar="PC1,PC3", help="The scores for a scatter or a biplot."
    ),
    click.option("--report", metavar="HTML", help="Write a self-contained page."),
    as_json,
)
