"""Selection, parallel execution and progress reporting of a benchmark's tasks."""

import os
import signal
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import partial

import numpy as np

from pcreg.errors import PcregError
from pcreg.options import Device
from pcreg.parallel import limit_native_threads
from pcreg.progress import ProgressEvent

type ProgressCallback = Callable[[ProgressEvent], None]

MIN_TASKS_PER_WORKER = 4  # starting a process takes as long as a few pairs


def select_evenly_spaced_indices(total: int, limit: int | None) -> list[int]:
    """Return up to `limit` evenly spaced indices below `total`, so that a short run covers every class or scene."""
    return np.linspace(0, total - 1, min(limit or total, total)).round().astype(int).tolist()


def track_progress[Item](
    items: Iterable[Item], item_count: int, stage_name: str, progress_callback: ProgressCallback
) -> Iterator[Item]:
    progress_callback(ProgressEvent(stage_name, 0))
    for completed_count, item in enumerate(items, 1):
        progress_callback(ProgressEvent(stage_name, completed_count / item_count, f"{completed_count}/{item_count}"))
        yield item


def map_in_processes[Task, Result](
    function: Callable[[Task], Result], tasks: Iterable[Task], task_count: int, device: Device
) -> Iterator[Result]:
    """Yield the results in order, from one process per core. With a GPU or few tasks, run them in this process.

    A pair consists of many small NumPy calls, so threads would contend for the GIL.
    """
    worker_count = min(os.process_cpu_count() or 1, task_count // MIN_TASKS_PER_WORKER)
    if worker_count < 2 or device is not Device.CPU:
        yield from map(function, tasks)
        return
    # Workers ignore SIGINT, so that only the parent handles Ctrl-C. `buffersize` bounds the tasks held in memory.
    with ProcessPoolExecutor(worker_count, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)) as pool:
        try:
            yield from pool.map(partial(run_task, function), tasks, buffersize=MIN_TASKS_PER_WORKER * worker_count)
        except BrokenExecutor as error:
            raise PcregError(
                "a worker process was killed, possibly for lack of memory; set PYTHON_CPU_COUNT to use fewer workers"
            ) from error


@limit_native_threads()
def run_task[Task, Result](function: Callable[[Task], Result], task: Task) -> Result:
    return function(task)
