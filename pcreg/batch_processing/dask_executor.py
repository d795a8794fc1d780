"""Task execution on a Dask cluster whose workers share this machine's file system.

Dask charges a worker's crash to every task assigned to it, including those still queued, so `KilledWorker` does not
identify the cause. Each task therefore counts its own starts in a temporary file in the output directory.
"""

from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from uuid import uuid4

from pcreg.atomic_files import TEMPORARY_NAME
from pcreg.batch_processing.journal import PairResult
from pcreg.batch_processing.planning import Task
from pcreg.batch_processing.worker import MAX_ATTEMPTS, make_worker_crash_result, run_task
from pcreg.errors import InputError, OptionError, PcregError
from pcreg.extras import require_extra


@dataclass(frozen=True, eq=False)
class AttemptCounter:
    """The number of starts of a task that did not finish, stored as one byte each."""

    path: Path

    def read_count(self) -> int:
        return len(self.path.read_bytes()) if self.path.exists() else 0

    def increment_count(self) -> None:
        with suppress(OSError), self.path.open("ab") as stream:  # the task itself reports an unwritable directory
            stream.write(b".")

    def reset_count(self) -> None:
        with suppress(OSError):
            self.path.unlink()


class ClusterTask:
    """A plain class, because Dask traverses tuples, dictionaries and dataclasses for its own keys and rebuilds them."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.attempts = AttemptCounter(task.outputs.matrix.with_name(TEMPORARY_NAME.format(uuid4().hex)))


def run_on_cluster(tasks: Sequence[Task], address: str) -> Generator[PairResult]:
    """Yield the tasks' results in completion order. Tasks that Dask abandons after worker crashes are resubmitted."""
    require_extra("dask", "a batch on a cluster")
    distributed = import_module("distributed")  # unlike `import`, this leaves its untyped calls unchecked
    with _connect_to_scheduler(distributed, address) as client:
        attempt_counts = dict.fromkeys(map(ClusterTask, tasks), 0)
        while attempt_counts:
            abandoned_tasks = yield from _run_round(distributed, client, list(attempt_counts), address)
            previous_counts = attempt_counts
            attempt_counts = {task: task.attempts.read_count() for task in abandoned_tasks}
            if attempt_counts == previous_counts:
                raise PcregError(f"{address}: its workers crash before they start a pair; see their logs")


def _run_round(
    distributed: ModuleType, client: Any, tasks: list[ClusterTask], address: str
) -> Generator[PairResult, None, list[ClusterTask]]:
    """Submit each task once, yield the results, and return the tasks that ended in `KilledWorker`."""
    round_id, abandoned_tasks = uuid4().hex, []
    tasks_by_key = {f"pcreg-{round_id}-{index}": task for index, task in enumerate(tasks)}
    futures = client.map(_run_cluster_task, tasks, key=list(tasks_by_key))
    for future in distributed.as_completed(futures, loop=client.loop):
        try:
            result = future.result()
        except distributed.KilledWorker:
            abandoned_tasks.append(tasks_by_key[future.key])
            continue
        except (CancelledError, OSError) as error:
            raise PcregError(
                f"{address}: lost the connection to the scheduler; run the batch again to resume"
            ) from error
        except ImportError as error:
            raise PcregError(f"{address}: its workers need this version of pcreg ({error})") from error
        future.release()  # otherwise a crash of the worker that holds the result would rerun the task
        yield result
    return abandoned_tasks


def _run_cluster_task(cluster_task: ClusterTask) -> PairResult:
    if cluster_task.attempts.read_count() >= MAX_ATTEMPTS:
        return make_worker_crash_result(cluster_task.task)
    cluster_task.attempts.increment_count()
    try:
        return run_task(cluster_task.task)
    finally:
        cluster_task.attempts.reset_count()


def _connect_to_scheduler(distributed: ModuleType, address: str) -> Any:
    if not address.strip():
        raise OptionError("scheduler is empty, and must be an address such as tcp://HOST:8786")
    try:
        return distributed.Client(address, set_as_default=False)
    except ValueError as error:
        raise OptionError(f"{address}: is not a scheduler's address, such as tcp://HOST:8786 ({error})") from error
    except OSError as error:
        raise InputError(f"{address}: no Dask scheduler responds at this address") from error
