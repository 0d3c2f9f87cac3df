"""Anything that a user may pass as data: a container, or the paths of files."""

from __future__ import annotations

from typing import Any

from isotrope.sources.open import as_source
from isotrope.sources.source import Source


def is_paths(x: Any) -> bool:
    first = x[0] if isinstance(x, (list, tuple)) and x else x
    return isinstance(first, str) or hasattr(type(first), "__fspath__")


def source_of(x: Any, weights: Any = None, device: Any = None) -> Source:
    if is_paths(x):
        from isotrope.files.dataset import open_dataset
        from isotrope.files.source import Files

        x = Files(open_dataset(x))
    return as_source(x, weights, device)
