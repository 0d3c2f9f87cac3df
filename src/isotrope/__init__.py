"""Exact, fast PCA, whitening, batch normalisation, factor analysis and ICA."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from isotrope.core import __version__ as __version__

if TYPE_CHECKING:
    from isotrope import nn as nn
    from isotrope import plot as plot
    from isotrope import torch as torch
    from isotrope.api.datasets import open_dataset as open_dataset
    from isotrope.api.embeddings import as_faiss as as_faiss
    from isotrope.api.embeddings import as_sentence_module as as_sentence_module
    from isotrope.api.embeddings import recall as recall
    from isotrope.api.models import export as export
    from isotrope.api.models import load as load
    from isotrope.api.models import save as save
    from isotrope.api.report import report as report
    from isotrope.api.statistics import Moments as Moments
    from isotrope.api.statistics import corr as corr
    from isotrope.api.statistics import cov as cov
    from isotrope.api.statistics import var as var
    from isotrope.core.errors import AccuracyError as AccuracyError
    from isotrope.core.errors import AccuracyWarning as AccuracyWarning
    from isotrope.core.errors import InputError as InputError
    from isotrope.core.errors import IsotropeWarning as IsotropeWarning
    from isotrope.estimators.factors import FactorAnalysis as FactorAnalysis
    from isotrope.estimators.ica import ICA as ICA
    from isotrope.estimators.pca import PCA as PCA
    from isotrope.estimators.whitening import Whitening as Whitening

# Each name loads on first use, so that nobody waits for a library that they do not need.
_HOMES = {
    "var": "api.statistics",
    "cov": "api.statistics",
    "corr": "api.statistics",
    "Moments": "api.statistics",
    "PCA": "estimators.pca",
    "Whitening": "estimators.whitening",
    "FactorAnalysis": "estimators.factors",
    "ICA": "estimators.ica",
    "open_dataset": "api.datasets",
    "save": "api.models",
    "load": "api.models",
    "export": "api.models",
    "report": "api.report",
    "recall": "api.embeddings",
    "as_faiss": "api.embeddings",
    "as_sentence_module": "api.embeddings",
    "InputError": "core.errors",
    "AccuracyError": "core.errors",
    "IsotropeWarning": "core.errors",
    "AccuracyWarning": "core.errors",
}
_PACKAGES = ("nn", "plot", "torch")

__all__ = list(_HOMES)


def _load(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted([*_HOMES, *_PACKAGES, "__version__"])


if not TYPE_CHECKING:  # A type checker would take any misspelt name for one that loads lazily.
    __getattr__ = _load
