"""From a command's options to its rows, and the checks that come before any work."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

from isotrope.cli.console import progress
from isotrope.compute.plan import FOR_A_COMMAND
from isotrope.core.errors import InputError
from isotrope.files.atomic import check_folder
from isotrope.files.dataset import Dataset, open_dataset
from isotrope.files.options import ReadOptions
from isotrope.files.reader import IMAGE_SUFFIXES, PARQUET_SUFFIXES
from isotrope.files.writers import check_writable
from isotrope.inputs import source_of
from isotrope.sources.source import Source

Options = TypeVar("Options")


def options_from(kind: type[Options], given: dict[str, Any]) -> Options:
    """Build a dataclass from those of a command's options that it has fields for."""
    return kind(**{field.name: given[field.name] for field in fields(kind) if field.name in given})  # type: ignore[arg-type]


def check_outputs(given: dict[str, Any], rows: str | None, *others: str | None, as_json: bool = False) -> None:
    """Refuse outputs that cannot be written, or that would replace an input or one another."""
    if rows == "-" and as_json:
        raise InputError("-o - and --json both write to standard output. Give -o a file.")
    if rows or given.get("vector_column") is not None:
        check_writable(rows or "-", given.get("vector_column"))
    if as_json:
        check_writable("-")
    inputs = [*given.get("files", ()), given.get("labels"), given.get("model")]
    taken = {_identity(Path(path)): "an input" for path in inputs if path and path != "-"}
    for path in filter(None, [None if rows == "-" else rows, *others]):
        check_folder(path)
        target = Path(path).resolve()
        clash = taken.get(_identity(target))
        is_member = target.suffix.lower() in (*IMAGE_SUFFIXES, *PARQUET_SUFFIXES) and target.exists()
        if is_member and any(_identity(folder) in taken for folder in target.parents):
            clash = "a file in an input folder"
        if clash:
            raise InputError(f"{path} is also {clash}, which would be lost. Choose another name.")
        taken[_identity(target)] = "another output"


def _identity(path: Path) -> object:
    """Return what all the names of one file share. On macOS, Data.csv and data.csv are one file."""
    status = path.stat() if path.exists() else None
    return (status.st_dev, status.st_ino) if status and status.st_ino else path.resolve()


def open_files(given: dict[str, Any], dataset: Dataset | None = None) -> Dataset:
    """Open the command's files, or the given dataset, as a source that shows its progress."""
    files = (dataset or open_dataset(given["files"], options_from(ReadOptions, given))).opened(progress)
    files.planner = FOR_A_COMMAND
    source_of(files, device=given["device"])
    return files


@contextmanager
def fitting_source(files: Dataset, given: dict[str, Any]) -> Iterator[Source]:
    """Yield the files themselves or, with ``--scheduler``, the same rows as read by a cluster's workers."""
    if given["scheduler"] is None:
        yield files
        return
    from isotrope.files.cluster import on_cluster

    with on_cluster(given["scheduler"], files, given["files"], options_from(ReadOptions, given)) as source:
        yield source
