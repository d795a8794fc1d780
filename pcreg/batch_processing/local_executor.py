"""Task execution in local processes. Threads would not scale, because much of a registration holds the GIL."""

import multiprocessing
import os
import signal
from collections import deque
from collections.abc import Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from threading import Thread

from pcreg.batch_processing.journal import PairResult
from pcreg.batch_processing.planning import Task
from pcreg.batch_processing.worker import MAX_ATTEMPTS, make_worker_crash_result, run_task
from pcreg.errors import PcregError


class WorkerProcess:
    """A pool of one process, so that a crash affects one task and identifies it."""

    def __init__(self) -> None:
        self._start_pool()

    def _start_pool(self) -> None:
        self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _initialize_worker)
        self.startup_check = self.pool.submit(os.getpid)

    def submit_task(self, task: Task) -> Future[PairResult]:
        try:
            return self.pool.submit(run_task, task)
        except BrokenProcessPool:
            self.pool.shutdown()
            self._start_pool()
            return self.pool.submit(run_task, task)


def _initialize_worker() -> None:
    """Ignore SIGINT, which the parent handles, and exit when the parent does, even if it is killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            signal.raise_signal(signal.SIGTERM)  # an open FileTransaction deletes its temporary files first

    Thread(target=exit_with_parent, daemon=True).start()


def run_in_processes(tasks: Sequence[Task], worker_count: int) -> Generator[PairResult]:
    """Yield the tasks' results in completion order."""
    pending, workers = deque((task, 1) for task in tasks), [WorkerProcess() for _ in tasks[:worker_count]]
    running: dict[Future[PairResult], tuple[WorkerProcess, Task, int]] = {}

    def submit_next_task(worker: WorkerProcess) -> None:
        if pending:
            task, attempt = pending.popleft()
            running[worker.submit_task(task)] = worker, task, attempt

    try:
        for worker in workers:
            submit_next_task(worker)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                worker, task, attempt = running.pop(future)
                if not isinstance(future.exception(), BrokenProcessPool):
                    yield future.result()
                elif worker.startup_check.exception():
                    raise PcregError(
                        'a worker could not start; a script must call batch under `if __name__ == "__main__":`'
                    )
                elif attempt < MAX_ATTEMPTS:
                    pending.appendleft((task, attempt + 1))
                else:
                    yield make_worker_crash_result(task)
                submit_next_task(worker)
    finally:
        for worker in workers:
            worker.pool.kill_workers()
