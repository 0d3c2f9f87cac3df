"""SPSS's .sav and Stata's .dta. Their user-defined missing values are empty cells, and value labels spell labels."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from isotrope.core.arrays import Matrix
from isotrope.core.errors import InputError, import_extra
from isotrope.files.arrays import StoredArray, as_text
from isotrope.files.columns import EMPTY, TEXT, identifier_kind
from isotrope.files.isolated import parse_isolated
from isotrope.files.options import ReadOptions
from isotrope.files.reader import MAX_SURVEY_CELLS
from isotrope.files.stored import Stored


class _Survey(NamedTuple):
    header: tuple[str, ...]
    values: Matrix
    texts: dict[str, list[str]]
    """The columns of text or dates, whose values are NaN."""
    value_labels: dict[str, dict[Any, str]]


def open_spss(file: Stored, options: ReadOptions) -> StoredArray:
    return _array(file, options, parse_isolated(file, "SPSS", _parse_spss))


def open_stata(file: Stored, options: ReadOptions) -> StoredArray:
    return _array(file, options, parse_isolated(file, "Stata", _parse_stata))


def _array(file: Stored, options: ReadOptions, survey: _Survey) -> StoredArray:
    header, values, texts, value_labels = survey

    def why_not(at: int) -> str | None:
        if header[at] in texts:
            return TEXT
        if np.isnan(values[:, at]).all():
            return EMPTY
        return identifier_kind(header[at], values[:, at], options) if len(header) > 1 else None

    def spelled(at: int) -> list[str]:
        name, labels = header[at], value_labels.get(header[at], {})
        cells = texts[name] if name in texts else as_text(values[:, at])
        return list(map(labels.get, cells if name in texts else values[:, at].tolist(), cells))

    annotations = {name: partial(spelled, at) for at, name in enumerate(header)}
    return StoredArray.of(file, values, header=header, why_not=why_not, annotations=annotations)


def _parse_spss(path: str, name: str) -> _Survey:
    return _parse(import_extra("pyreadstat", "spss").read_sav, path, name)


def _parse_stata(path: str, name: str) -> _Survey:
    return _parse(import_extra("pyreadstat", "stata").read_dta, path, name)


def _parse(read: Any, path: str, name: str) -> _Survey:
    _, stated = read(path, metadataonly=True, output_format="dict")
    if (stated.number_rows or 0) * stated.number_columns > MAX_SURVEY_CELLS:
        raise InputError(
            f"{name} says that it has {stated.number_rows:,} x {stated.number_columns:,} cells, over the limit of "
            f"{MAX_SURVEY_CELLS:,}. If that is right, save it as CSV."
        )
    columns, stated = read(path, output_format="dict", user_missing=False)
    values, texts = np.full((max(map(len, columns.values()), default=0), len(columns)), np.nan), {}
    for at, (heading, cells) in enumerate(columns.items()):
        if isinstance(next((cell for cell in cells if cell is not None), 0), int | float):
            values[:, at] = np.array(cells, float)
        else:
            texts[heading] = ["" if cell is None else str(cell) for cell in cells]
    return _Survey(tuple(columns), values, texts, stated.variable_value_labels)
