from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from threadpoolctl import threadpool_info

from pcreg.parallel import SERIAL_EXECUTOR, create_executor, get_native_pools, limit_native_threads


def get_thread_counts():
    return {pool["num_threads"] for pool in get_native_pools().info()}


def test_blas_limit_holds_until_last_caller_exits():
    original_info, first_entered, second_entered = threadpool_info(), Event(), Event()

    def run_first_caller():
        with limit_native_threads():
            first_entered.set()
            assert second_entered.wait(timeout=10)

    with ThreadPoolExecutor(1) as pool:
        first_caller = pool.submit(run_first_caller)
        assert first_entered.wait(timeout=10)
        with limit_native_threads():
            second_entered.set()
            first_caller.result()
            assert get_thread_counts() == {1}
    assert threadpool_info() == original_info


def test_executor_threads_use_single_threaded_libraries():
    worker_started = Event()

    def run_task(index):
        assert worker_started.wait(timeout=10) if index == 0 else worker_started.set() is None
        return get_thread_counts()

    with create_executor() as executor:
        assert executor.map(run_task, range(2)) == [{1}, {1}]


def test_nested_map_keeps_order_and_does_not_deadlock():
    with create_executor() as threaded_executor:
        for executor in (threaded_executor, SERIAL_EXECUTOR):
            rows = executor.map(lambda base, executor=executor: executor.map(pow, [base] * 3, range(3)), [2, 3, 4])
            assert rows == [[1, 2, 4], [1, 3, 9], [1, 4, 16]]


def test_map_raises_task_error():
    with create_executor() as executor, pytest.raises(ZeroDivisionError):
        executor.map(divmod, [1, 1], [1, 0])
