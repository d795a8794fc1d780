"""Thread-level parallelism.

Tasks run with single-threaded native libraries: nested thread pools would oversubscribe the cores, and a fixed
summation order makes results independent of the core count.
"""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any

import numpy  # noqa: F401  (threadpoolctl only detects libraries that are already loaded)
import pykdtree.kdtree  # noqa: F401
from threadpoolctl import ThreadpoolController

PAIR_THREAD_COUNT = 2  # one thread per cloud of a pair


@cache
def get_native_pools() -> Any:
    return ThreadpoolController()


class SharedBlasLimit:
    """Holds the process-wide OpenBLAS thread limit at 1 from the first caller's entry to the last caller's exit.

    threadpoolctl lets only the thread that set this limit restore it, so a dedicated thread does both.
    """

    def __init__(self) -> None:
        self._lock, self._caller_count, self._cleanup = Lock(), 0, ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._caller_count:
                owner, limit = self._cleanup.enter_context(ThreadPoolExecutor(1)), ExitStack()
                self._cleanup.callback(owner.submit, limit.close)
                owner.submit(lambda: limit.enter_context(get_native_pools().limit(limits=1))).result()
            self._caller_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._caller_count -= 1
            if not self._caller_count:
                self._cleanup.close()


_BLAS_LIMIT = SharedBlasLimit()


@contextmanager
def limit_native_threads() -> Iterator[None]:
    """Limit BLAS and OpenMP to one thread. OpenMP and MKL keep a limit per thread, so each thread must call this."""
    with _BLAS_LIMIT, get_native_pools().limit(limits=1):
        yield


class Executor:
    """Runs a stage's independent tasks on the calling thread and, if it has a pool, on the pool's threads too."""

    def __init__(self, pool: ThreadPoolExecutor | None = None) -> None:
        self._pool = pool

    def map[Result](self, function: Callable[..., Result], *iterables: Iterable[Any]) -> list[Result]:
        """Like the built-in `map`, for iterables of equal length. Calls may be nested."""
        tasks = list(zip(*iterables, strict=True))
        if self._pool is None:
            return [function(*arguments) for arguments in tasks]
        futures = [self._pool.submit(function, *arguments) for arguments in tasks[1:]]
        results = [function(*arguments) for arguments in tasks[:1]]
        # The caller runs any task that no worker has started, so a nested call cannot deadlock.
        for future, arguments in zip(futures, tasks[1:], strict=True):
            results.append(function(*arguments) if future.cancel() else future.result())
        return results


SERIAL_EXECUTOR = Executor()


@contextmanager
def create_executor(thread_count: int = PAIR_THREAD_COUNT) -> Iterator[Executor]:
    """An executor with `thread_count` threads, the caller's included, and single-threaded native libraries."""
    with (
        limit_native_threads(),
        ThreadPoolExecutor(thread_count - 1, initializer=lambda: get_native_pools().limit(limits=1)) as pool,
    ):
        yield Executor(pool)


def submit_background_task[Result](function: Callable[[], Result]) -> Future[Result]:
    """Start `function` on a new thread."""
    pool = ThreadPoolExecutor(1)
    future = pool.submit(function)
    pool.shutdown(wait=False)
    return future


def map_in_threads[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Apply `function` to many items with one thread per core, and yield the results in order."""
    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        yield from pool.map(limit_native_threads()(function), items)
