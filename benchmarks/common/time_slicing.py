"""Round-robin scheduling of processes, each of which has the whole machine during its slices."""

import collections
import contextlib
import threading
import time

import psutil


class TimeSlicer:
    """A first-in, first-out lock. A thread holds it while the process that it started runs."""

    def __init__(self) -> None:
        self._thread_ids = collections.deque[int]()
        self._condition = threading.Condition()

    def __enter__(self) -> None:
        thread_id = threading.get_ident()
        with self._condition:
            self._thread_ids.append(thread_id)
            self._condition.wait_for(lambda: self._thread_ids[0] == thread_id)

    def __exit__(self, *_: object) -> None:
        with self._condition:
            self._thread_ids.remove(threading.get_ident())
            self._condition.notify_all()

    def yield_slice(self, pid: int) -> float:
        """Suspend the process tree of `pid` while the others run. Return the seconds suspended."""
        suspended = []
        with contextlib.suppress(psutil.NoSuchProcess):
            root = psutil.Process(pid)
            for process in (root, *root.children(recursive=True)):
                process.suspend()
                suspended.append(process)
        start_time = time.monotonic()
        try:
            self.__exit__()
            self.__enter__()
        finally:  # After an interrupt too, since a suspended process cannot exit.
            for process in suspended:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.resume()
        return time.monotonic() - start_time
