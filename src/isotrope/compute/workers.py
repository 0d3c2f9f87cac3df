"""Worker threads.

`concurrent.futures` refuses work once the main script has ended, though other threads may still be fitting. It also
waits on locks that are written in Python, which Ctrl-C can leave held. The queue and locks here are built-in ones.
"""

from __future__ import annotations

import atexit
import threading
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")
Item = TypeVar("Item")


class Task(Generic[Result]):
    """A call that another thread makes."""

    _result: Result

    def __init__(self, call: Callable[[], Result]) -> None:
        self._call = call
        self._error: BaseException | None = None
        self._pending = threading.Lock()
        self._pending.acquire()

    def run(self) -> None:
        try:
            self._result = self._call()
        except BaseException as error:
            self._error = error
        self._pending.release()

    def done(self) -> bool:
        return not self._pending.locked()

    def wait(self) -> None:
        with self._pending:
            pass

    def result(self) -> Result:
        self.wait()
        if self._error:
            raise self._error
        return self._result


class Workers:
    """Threads that take tasks in order. They start as they are needed, up to ``size``."""

    def __init__(self, size: int, name: str) -> None:
        self._size, self._name = size, name
        self._tasks: SimpleQueue[Task[Any] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._lock = threading.Lock()

    def submit(self, call: Callable[[], Result]) -> Task[Result]:
        task = Task(call)
        with self._lock:
            if len(self._threads) < self._size:
                self._start_thread()
            if self._threads:
                self._tasks.put(task)
                return task
        task.run()
        return task

    def close(self) -> None:
        """Wait for the tasks to finish, and end the threads."""
        with self._lock:
            tasks, threads = self._tasks, self._threads
            self._tasks, self._threads = SimpleQueue(), []
            atexit.unregister(self.close)
        tasks.put(None)
        for thread in threads:
            thread.join()

    def _start_thread(self) -> None:
        # Python waits for other threads to end, then runs its exit handlers, and only then stops daemon threads.
        thread = threading.Thread(target=_work, args=[self._tasks], name=self._name, daemon=True)
        try:
            thread.start()
        except RuntimeError:  # The system has no more threads to give, or the interpreter is closing.
            return
        if not self._threads:
            atexit.register(self.close)
        self._threads.append(thread)


def _work(tasks: SimpleQueue[Task[Any] | None]) -> None:
    while task := tasks.get():
        task.run()
        del task  # An idle thread must not keep the rows alive.
    tasks.put(None)  # The next thread stops on it too.


def ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Produce each item in another thread while the one before is being used."""
    produce = partial(next, items, None)
    with closing(Workers(1, "isotrope-ahead")) as producer:
        coming = producer.submit(produce)
        while (item := coming.result()) is not None:
            coming = producer.submit(produce)
            yield item
