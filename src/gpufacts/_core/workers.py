"""Worker processes for reading many files. Their modules are slow to import, and load late."""

import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from typing import Any

# Each worker holds one whole file, so their number bounds the memory.
_MOST_WORKERS = 8


def worker_count() -> int:
    """How many processes should read at once. With 1, read in this process."""
    from multiprocessing import current_process

    # A daemonic process, such as a worker of another pool, may not start any of its own.
    if current_process().daemon:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_WORKERS)


@contextmanager
def process_pool(workers: int, start_method: str | None = None) -> Iterator[Executor]:
    """A pool whose workers end at once if this process fails, is interrupted or is killed."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    with ProcessPoolExecutor(workers, get_context(start_method), _follow_parent) as pool:
        try:
            yield pool
        except BaseException:
            _kill_workers(pool)
            raise


def _kill_workers(pool: Any) -> None:
    """Shutting down would wait for each file in hand. Python has kill_workers only from 3.14."""
    # Before Python 3.12, a pool that loses a worker prints a traceback for any cancelled future.
    for task in list(pool._pending_work_items.values()):
        task.future = Future()
    for worker in list(pool._processes.values()):
        worker.kill()
    # Otherwise the pool waits for ever for the rest of a result that was half sent.
    pool._result_queue._writer.close()


def _follow_parent() -> None:
    from multiprocessing import parent_process

    def exit_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    # The parent reports Ctrl-C. A forked worker must not run the parent's other handlers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()
