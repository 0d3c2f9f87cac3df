"""Embeddings: what a fit does to a search, and the fit as a part of a faiss index or of a SentenceTransformer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from isotrope.core.arrays import Array
from isotrope.core.errors import InputError, import_extra, is_number, whole_number
from isotrope.core.schema import Schema
from isotrope.inputs import source_of
from isotrope.methods.portable import exported_model, linear_layer, model_of
from isotrope.methods.search import BITS, Search
from isotrope.sources.source import Prepared

if TYPE_CHECKING:
    from faiss import LinearTransform
    from numpy.typing import ArrayLike
    from torch.nn import Module

    from isotrope.estimators.base import Estimator

# With this many queries, a recall's standard error is about half a point.
_SAMPLED_QUERIES = 1000


def recall(
    model: Estimator | None,
    documents: object,
    queries: object = None,
    *,
    neighbors: int = 10,
    bits: int = 32,
    relevant: ArrayLike | None = None,
) -> float:
    """Return the share of each query's nearest documents, by cosine, that a search of smaller vectors still finds.

    Both searches are exhaustive, and in memory. A stored vector takes ``bits / 8`` bytes for each of its numbers.

    Parameters
    ----------
    model : fitted estimator or None
        What the vectors are put through, with its ``feature_axis``. None measures ``bits`` alone.
    documents : rows of shape (n, d), of any kind that `PCA.fit` takes
    queries : rows of shape (m, d), optional
        By default up to 1,000 of the documents, each of which looks for the others.
    neighbors : int
        How many documents a search returns.
    bits : {32, 8, 4, 1}
        With 8 and 4, each column of the documents is rounded to even steps over its range. With 1, documents and
        queries keep only their signs, and are compared by Hamming distance.
    relevant : integers of shape (m,), optional
        The row of the document that answers each query. The result is then the share of these that are found.

    Returns
    -------
    float
        From 0 to 1. Where documents tie for the last place, it is the mean over all the ways to break the tie.

    Examples
    --------
    >>> X = np.random.default_rng(0).standard_normal((200, 4)) @ np.eye(4, 16)
    >>> iso.recall(iso.PCA(4, center=False).fit(X), X)
    1.0
    """
    if not is_number(bits) or bits not in BITS:
        raise InputError(f"bits must be one of {', '.join(map(str, BITS))}; got {bits!r}.")
    if relevant is not None and queries is None:
        raise InputError("relevant names a document for each query, so pass the queries too.")
    stored, schema = _vectors(documents, "documents", model)
    neighbors = whole_number("neighbors", neighbors, 1, len(stored) - (queries is None))
    if queries is None:
        own = np.random.default_rng(0).permutation(len(stored))[:_SAMPLED_QUERIES]
        asked = stored[own]
    else:
        own, (asked, theirs) = None, _vectors(queries, "queries", model)
        schema.check(theirs, "the search")
    wanted = Search.of(asked, stored, own) if relevant is None else _answers(relevant, len(asked), len(stored))
    if model is not None:
        fitted = model_of(model)
        asked, stored = fitted.transform(source_of(asked)), fitted.transform(source_of(stored))
    return Search.of(asked, stored, own, bits).recall(wanted, neighbors)


def _vectors(rows: object, name: str, model: Estimator | None) -> tuple[Array, Schema]:
    """Read rows as the model does: along its feature axis, and with zero in the columns that it left out."""
    source = source_of(rows, feature_axis=getattr(model, "feature_axis", None))
    if model is not None:
        fitted = model_of(model)
        fitted.schema.check(source.schema, type(model).__name__)
        source = Prepared(source, fitted.missing_values.zeroed, source.schema) if fitted.schema.empty else source
    vectors = source.whole().read() if source.n_rows != 0 else np.empty((0, 1))
    if not len(vectors):
        raise InputError(f"There are no {name}.")
    if len(bad := np.flatnonzero(~np.isfinite(vectors).all(axis=1))):
        raise InputError(f"Row {bad[0]} of the {name} has an empty or infinite cell. Leave such rows out.")
    return vectors, source.schema


def _answers(relevant: ArrayLike, n_queries: int, n_documents: int) -> Array:
    rows = np.asarray(relevant)
    if rows.shape != (n_queries,) or rows.dtype.kind not in "iu" or rows.min() < 0 or rows.max() >= n_documents:
        raise InputError(
            f"relevant must hold a row number from 0 to {n_documents - 1:,} for each of the {n_queries:,} queries."
        )
    return rows


def as_faiss(model: Estimator) -> LinearTransform:
    """Return a fitted estimator's ``transform`` as a trained faiss ``VectorTransform``. Needs faiss.

    Parameters
    ----------
    model : fitted estimator

    Returns
    -------
    faiss.LinearTransform
        It works in float32, and ``faiss.write_index`` saves it with any index that holds it.

    Examples
    --------
    >>> import faiss
    >>> X = np.float32([[0, 0], [2, 1], [4, 2], [6, 5]])
    >>> index = faiss.IndexPreTransform(iso.as_faiss(iso.PCA(1).fit(X)), faiss.IndexFlatL2(1))
    >>> index.add(X)
    >>> index.search(np.float32([[4, 3]]), 1)[1]
    array([[2]])
    """
    weight, bias = linear_layer(exported_model(model))
    faiss = import_extra("faiss", "faiss")
    transform = faiss.LinearTransform(weight.shape[1], len(weight), True)
    faiss.copy_array_to_vector(weight.ravel(), transform.A)
    faiss.copy_array_to_vector(bias, transform.b)
    transform.is_trained = True
    transform.set_is_orthonormal()  # This decides whether the index can reconstruct vectors.
    return transform


def as_sentence_module(model: Estimator) -> Module:
    """Return a fitted estimator's ``transform`` as a module to append to a SentenceTransformer.

    Parameters
    ----------
    model : fitted estimator

    Returns
    -------
    Dense
        That library's own layer, in float32 and frozen, so the saved encoder loads without isotrope.

    Examples
    --------
    >>> X = [[0, 0], [2, 1], [4, 2], [6, 5]]
    >>> iso.as_sentence_module(iso.PCA(1).fit(X)).linear
    Linear(in_features=2, out_features=1, bias=True)
    """
    weight, bias = linear_layer(exported_model(model))
    modules: Any = import_extra("sentence_transformers.base.modules", "sentence-transformers")
    import torch

    dense = modules.Dense(
        weight.shape[1], len(weight), True, torch.nn.Identity(), torch.from_numpy(weight), torch.from_numpy(bias)
    )
    return dense.requires_grad_(False)
