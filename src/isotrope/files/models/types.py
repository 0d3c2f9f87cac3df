"""Every type that a model file can hold, under a name that never changes.

A type's fields are part of the format: docs/model-format.md says what to do before one is changed.
"""

from __future__ import annotations

from typing import Any

from isotrope.core.frame import Frame
from isotrope.core.layout import Layout
from isotrope.core.moments import Centre, Moments
from isotrope.core.root import Root
from isotrope.core.spectrum import Spectrum
from isotrope.methods.factors.analysis import FactorOptions, Factors
from isotrope.methods.factors.fit_statistics import FitStatistics
from isotrope.methods.gaps import Gaps
from isotrope.methods.ica.analysis import ICAOptions, Sources
from isotrope.methods.model import Model
from isotrope.methods.pca import Components, PCAOptions
from isotrope.methods.shrinkage import Folds
from isotrope.methods.whitening import Whitener, WhiteningOptions
from isotrope.nn.state import BatchNormState

VERSION = 1

# Each name has its class, and the shapes of the fields that hold arrays. A letter is one length throughout a file:
# d columns, k components. A star is any length. Arrays hold finite floats, unless "bool" comes first.
TYPES: dict[str, tuple[type[Any], dict[str, str]]] = {
    "model": (Model, {}),
    "layout": (Layout, {"roundoff": "d"}),
    "gaps": (Gaps, {"mean": "d", "precision": "d d"}),
    "centre": (Centre, {"origin": "d", "shift": "d"}),
    "moments": (Moments, {"scatter": "d d", "noise": "d"}),
    "root": (Root, {"factor": "* d"}),
    "folds": (Folds, {}),
    "frame": (Frame, {"squares": "d", "scale": "d"}),
    "spectrum": (Spectrum, {"values": "k", "axes": "k d", "null": "bool k", "tail": "*"}),
    "pca": (Components, {}),
    "pca-options": (PCAOptions, {}),
    "whitening": (Whitener, {"variances": "k"}),
    "whitening-options": (WhiteningOptions, {}),
    "factors": (
        Factors,
        {"loadings": "d k", "factor_correlation": "k k", "uniquenesses": "d", "heywood": "bool d", "weights": "d k"},
    ),
    "factor-options": (FactorOptions, {}),
    "fit-statistics": (FitStatistics, {}),
    "ica": (
        Sources,
        {
            "squares": "d",
            "components": "k d",
            "mixing": "d k",
            "shares": "k",
            "skewness": "k",
            "kurtosis": "k",
            "gaussian_looking": "bool k",
        },
    ),
    "ica-options": (ICAOptions, {}),
    "batch-norm": (BatchNormState, {"gamma": "d", "beta": "d", "running_mean": "d", "running_var": "d"}),
}

# The results that a model can have, and the public name of each one's estimator.
ESTIMATORS: dict[type[Any], str] = {Components: "PCA", Whitener: "Whitening", Factors: "FactorAnalysis", Sources: "ICA"}
