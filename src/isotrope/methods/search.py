"""Exhaustive cosine search among vectors that are stored in few bits, and how much of a better search it finds."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from isotrope.compute.threads import job
from isotrope.core.arrays import FLOAT64, ROUNDING, Array, Matrix, reciprocal
from isotrope.methods.portable import scale_to_unit_length

BITS = (32, 8, 4, 1)
# Queries are scored in batches of about this many query-document pairs, which take 32 MB.
_PAIRS = 2**22


@dataclass(frozen=True, eq=False)
class Search:
    """Vectors whose dot products rank the documents.

    Where the queries are themselves documents, ``own`` has the index of each, so that no query finds itself.
    """

    queries: Matrix
    documents: Matrix
    own: Array | None

    @classmethod
    def of(cls, queries: Array, documents: Array, own: Array | None, bits: int = 32) -> Search:
        return cls(_quantised(queries, 1 if bits == 1 else 32), _quantised(documents, bits), own)

    def margins(self, batch: slice, neighbors: int) -> Matrix:
        """Return how far each document scores above each query's last neighbour: exactly 0 where they are tied."""
        scores = self.queries[batch] @ self.documents.T
        if self.own is not None:
            scores[np.arange(len(scores)), self.own[batch]] = -np.inf
        scores -= np.partition(scores, -neighbors, axis=1)[:, [-neighbors]]
        # BLAS may round the scores of two copies of a document differently.
        scores[np.abs(scores) <= ROUNDING[FLOAT64]] = 0
        return scores

    @job
    def recall(self, wanted: Search | Array, neighbors: int) -> float:
        """Return the share of the ``wanted`` documents found: another search's neighbours, or one for each query."""
        step, hits = max(1, _PAIRS // len(self.documents)), 0.0
        for start in range(0, len(self.queries), step):
            batch = slice(start, start + step)
            margins = self.margins(batch, neighbors)
            above, tied = margins > 0, margins == 0
            # Tied documents share the places that are left, so their order in storage does not matter.
            found = above + tied * ((neighbors - above.sum(axis=1)) / tied.sum(axis=1))[:, None]
            if isinstance(wanted, Search):
                margins = wanted.margins(batch, neighbors)
                above, tied = margins > 0, margins == 0
                # Any of those that tie for the wanted search's last places will do, but only for so many places.
                hits += found[above].sum() + np.minimum(np.vecdot(found, tied), neighbors - above.sum(axis=1)).sum()
            else:
                hits += found[np.arange(len(found)), wanted[batch]].sum()
        return float(hits / len(self.queries) / (neighbors if isinstance(wanted, Search) else 1))


def _quantised(vectors: Array, bits: int) -> Matrix:
    """Return vectors at unit length as they would be read back after storage in ``bits`` bits a number."""
    if bits == 1:
        return np.where(vectors > 0, 1.0, -1.0)  # Their dot products rank as Hamming distances do.
    unit = np.array(vectors, FLOAT64)
    scale_to_unit_length(unit, np.zeros(()))
    if bits == 32:
        return unit
    least, step = unit.min(axis=0), np.ptp(unit, axis=0) / (2**bits - 1)
    return np.rint((unit - least) * reciprocal(step)) * step + least
