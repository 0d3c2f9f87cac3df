"""Files read by the workers of a Dask cluster, so that only summaries cross the network."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from isotrope.compute.plan import Planner
from isotrope.compute.threads import job, spans
from isotrope.core.errors import InputError, import_extra, option
from isotrope.files.dataset import Dataset, open_dataset
from isotrope.files.options import ReadOptions
from isotrope.sources.block import Block
from isotrope.sources.source import Reduced, Source

# A .npy file can be entered anywhere, so a large one is shared out in runs of about this size.
_TASK_BYTES = 2**28
# Seconds to wait for a scheduler to answer, and for its first worker.
_PATIENCE = 10


class Cluster(Source):
    def __init__(self, files: Dataset, paths: Sequence[str], options: ReadOptions) -> None:
        self.files, self.schema, self.carry = files, files.schema, files.carry
        self.planner = files.planner
        self.n_rows, self.estimated_rows, self.rereading = files.n_rows, files.estimated_rows, files.rereading
        # Every file must give the columns that the first one chose.
        options = replace(options, columns=files.names or options.columns, flatten=len(paths) > 1)
        options = options if options.labels is None else replace(options, labels=None, label=None)
        self.parts = [
            (str(Path(path).resolve()), replace(options, rows=rows))
            for path in paths
            for rows in ([slice(None)] if options.transpose else _runs(path))
        ]

    def read(self) -> Iterator[Block]:
        return self.files.read()

    def reduce(self, summarise: Callable[[Block], Reduced], size: int = 0, heavy: bool = False) -> Reduced:
        from dask import delayed

        from isotrope.sources.dask import tree_total

        work = _Work(summarise, self.carry, self.planner)
        with ExitStack() as watches:  # Workers open the files afresh, so they cannot see a change between passes.
            for file in self.files.files:
                watches.enter_context(file.watched())
            return tree_total([delayed(work.run)(delayed(part, traverse=False)) for part in self.parts])


class _Work:
    def __init__(self, summarise: Callable[[Block], Any], carry: Any, planner: Planner) -> None:
        self.summarise, self.carry, self.planner = summarise, carry, planner

    def run(self, part: tuple[str, ReadOptions]) -> Any:
        files = open_dataset(*part).opened()
        files.carry, files.planner = self.carry, self.planner
        return job(files.reduce, limit=1)(self.summarise)


def _runs(path: str) -> list[slice]:
    tasks = Path(path).stat().st_size // _TASK_BYTES + 1
    if tasks == 1 or not path.lower().endswith(".npy"):
        return [slice(None)]
    return spans(open_dataset(path).estimated_rows, tasks)


@contextmanager
def on_cluster(address: str, files: Dataset, paths: Sequence[str], options: ReadOptions) -> Iterator[Source]:
    if "-" in paths or options.rows != slice(None):
        raise InputError(f"{option('scheduler')} takes whole files, without {option('rows')} or standard input.")
    distributed = import_extra("distributed", "dask")
    try:
        client = distributed.Client(address, timeout=_PATIENCE)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answered at {address}: {error}") from None
    with client:
        try:
            client.wait_for_workers(1, _PATIENCE)
        except TimeoutError:
            raise InputError(
                f"The scheduler at {address} has no workers. Start one with: dask worker {address}"
            ) from None
        yield Cluster(files, paths, options)
