"""The time slices in which benchmarks run side by side."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil

from benchmarks.common.time_slicing import TimeSlicer
from tests.helpers import wait_until


def test_a_process_is_suspended_only_while_another_thread_has_the_slice():
    time_slicer = TimeSlicer()
    with (
        subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process,
        ThreadPoolExecutor(1) as executor,
    ):

        def is_suspended():
            return psutil.Process(process.pid).status() == psutil.STATUS_STOPPED

        def check_suspension_in_own_slice():
            with time_slicer:
                wait_until(is_suspended)

        with time_slicer:
            future = executor.submit(check_suspension_in_own_slice)
            while not future.done():
                time_slicer.yield_slice(process.pid)
                assert not is_suspended()
        future.result()
        process.communicate(b"\n")
    assert process.returncode == 0
