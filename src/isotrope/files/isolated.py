"""A library's parser run in a process of its own, where a damaged file can crash it or run up memory without harm."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from isotrope.core.errors import InputError
from isotrope.files.reader import MAX_HELD_BYTES
from isotrope.files.stored import Stored, damaged

Parsed = TypeVar("Parsed")

# Room for the interpreter and its libraries, and for what each byte of a file can unpack to as Python objects.
_BASE_BYTES, _MEMORY_PER_FILE_BYTE = 512 * 2**20, 10_000
# A parser is taken to be stuck after this much processor time, plus what the file would take at this slow rate.
_BASE_SECONDS, _FILE_BYTES_PER_SECOND = 30, 100_000


def parse_isolated(file: Stored, kind: str, parse: Callable[[str, str], Parsed]) -> Parsed:
    """Return ``parse(path, name)``, run in a child process.

    ``parse`` is pickled, so it must be a top-level function. ``kind`` names the format in an error.
    """
    memory = _BASE_BYTES + min(_MEMORY_PER_FILE_BYTE * file.size, 3 * MAX_HELD_BYTES)
    task = pickle.dumps((parse, str(file.path), file.name, memory, _BASE_SECONDS + file.size // _FILE_BYTES_PER_SECOND))
    # BLAS sets memory aside for each thread, which would count against the cap.
    settings = {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    pipe, command = subprocess.PIPE, [sys.executable, "-P", "-m", __name__]
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=os.environ | settings
    ) as child:
        assert child.stdin
        assert child.stdout
        try:
            child.stdin.write(task)
            child.stdin.close()
            result, fault = pickle.load(child.stdout)
        except (EOFError, pickle.UnpicklingError, BrokenPipeError):
            result, fault = None, "its parser was stopped"
        finally:
            child.kill()
    if fault is not None:
        raise fault if isinstance(fault, Exception) else damaged(file.name, kind, fault)
    return result


def _serve() -> None:
    parse, path, name, memory, seconds = pickle.load(sys.stdin.buffer)
    with suppress(ImportError):  # Windows has no such limits.
        import resource

        for limit, most in ((resource.RLIMIT_DATA, memory), (resource.RLIMIT_CPU, seconds), (resource.RLIMIT_CORE, 0)):
            with suppress(ValueError, OSError):  # A lower limit is in force already.
                resource.setrlimit(limit, (most, most))
    answer: tuple[object, Exception | str | None]
    try:
        answer = parse(path, name), None
    except (InputError, ModuleNotFoundError) as error:
        answer = None, error
    except MemoryError:
        answer = None, f"it asks for more than the limit of {memory >> 20:,} MB"
    except Exception as error:  # Each parser has errors of its own.
        answer = None, str(error)
    pickle.dump(answer, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
