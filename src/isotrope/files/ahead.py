"""Overlapping the making of items with their use."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from typing import TypeVar

from isotrope.kernels.workers import Workers

Item = TypeVar("Item")


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Produce each item in another thread while the one before is being used."""
    produce = partial(next, items, None)
    with closing(Workers(1, "isotrope-ahead")) as producer:
        coming = producer.submit(produce)
        while (item := coming.result()) is not None:
            coming = producer.submit(produce)
            yield item
