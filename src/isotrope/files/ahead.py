"""Overlapping the making of items with their use."""

from __future__ import annotations

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Produce each item in another thread while the one before is being used."""
    with ThreadPoolExecutor(1, "isotrope-ahead") as producer:
        coming = producer.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = producer.submit(next, items, None)
            yield item
