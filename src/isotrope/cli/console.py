"""What a command shows: notes, progress and JSON."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator
from typing import Any

import click
import numpy as np

from isotrope.sources.block import Block

# A pass shorter than this needs no bar, and need not wait for the library that draws one.
_QUIET_SECONDS = 0.7
# Where there is no terminal to redraw, progress is a line this often.
_LOG_SECONDS = 2.0


def note(*lines: str | None) -> None:
    for line in filter(None, lines):
        click.echo(line, err=True)


def print_json(figures: dict[str, Any]) -> None:
    def plain(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, float | np.ndarray | np.generic):
            return np.where(
                np.isfinite(value), value, np.array(None)
            ).tolist()  # JSON has no NaN, so those become null.
        return value

    click.echo(json.dumps({key: plain(value) for key, value in figures.items()}))


def progress(chunks: Iterator[Block], total: int) -> Iterator[Block]:
    """Show how far a pass has come, once it has proved long."""
    done, due, bar = 0, time.monotonic() + _QUIET_SECONDS, None
    try:
        for chunk in chunks:
            yield chunk
            done += len(chunk)
            if time.monotonic() < due:
                continue
            if sys.stderr is None or not sys.stderr.isatty():
                note(f"Read {done:,} of about {max(total, done):,} rows ({done / max(total, done):.0%}).")
                due = time.monotonic() + _LOG_SECONDS
                continue
            if bar is None:
                from rich.console import Console
                from rich.progress import Progress

                bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
                task = bar.add_task("Reading rows", total=total)
                bar.start()
            bar.update(task, completed=done)
    finally:
        if bar is not None:
            bar.stop()
