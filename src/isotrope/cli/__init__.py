"""The command line. Results go to standard output; progress, notes and errors go to standard error."""

from __future__ import annotations

import atexit
import gc
import importlib
import io
import signal
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from isotrope.core import __version__
from isotrope.core.errors import AccuracyError, InputError, IsotropeWarning, command_line

# Each command's module, imported on demand. It defines the command under that name, or a function that builds it.
COMMANDS = dict.fromkeys(("pca", "whiten", "fa", "ica"), "fitting") | {
    "cov": "cov",
    "apply": "applying",
    "export": "applying",
}
_EXAMPLES = """\b
For example:
  isotrope pca table.csv --scale --label species --report table.html
  isotrope pca train.npy -k 0.95 -o scores.csv --save model.npz
  isotrope apply model.npz new.npy -o new_scores.csv
"""


@contextmanager
def _interruptible() -> Iterator[None]:
    """Treat a request to terminate, or a closed terminal, as Ctrl-C, so that half-written outputs are removed."""
    endings = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    endings = [ending for ending in endings if signal.getsignal(ending) == signal.SIG_DFL]  # nohup ignores SIGHUP.
    for ending in endings:
        signal.signal(ending, signal.default_int_handler)
    try:
        yield
    finally:
        for ending in endings:
            signal.signal(ending, signal.SIG_DFL)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        found = getattr(importlib.import_module(f"{__name__}.{COMMANDS[name]}"), name)
        return found if isinstance(found, click.Command) else found()

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with command_line(), _interruptible(), warnings.catch_warnings():
                warnings.simplefilter("default", IsotropeWarning)
                warnings.showwarning = lambda message, *_, **__: click.echo(f"Note: {message}", err=True)
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly on this, as after `| head`.
        except (InputError, AccuracyError, ModuleNotFoundError) as error:
            raise click.ClickException(str(error)) from None
        except OSError as error:
            raise click.ClickException(
                f"{error.filename}: {error.strerror}." if error.filename else str(error)
            ) from None
        except MemoryError:
            raise click.ClickException("Out of memory. Ask for fewer components, or fewer columns.") from None


@click.group(
    cls=_Commands, epilog=_EXAMPLES, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, prog_name="isotrope")
def main() -> None:
    """Exact, fast PCA, whitening, factor analysis and ICA of files of any size."""
    # Python would sweep every imported module for cycles on its way out, which takes a tenth of a small job.
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A column's name may have letters that the output's encoding lacks. Standard error escapes them too.
        sys.stdout.reconfigure(errors="backslashreplace")
