"""Device selection, and the process settings that make small networks fast."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator
from typing import Any, cast

import torch

from rce_vision.errors import RceVisionError

# Parameter numbers of glibc's mallopt.
_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3


def choose_device(name: str) -> torch.device:
    gpu_count = torch.cuda.device_count() if name != "cpu" and torch.cuda.is_available() else 0
    if name == "auto":
        return torch.device("cuda" if gpu_count else "cpu")
    if name != "cpu" and int(name.partition(":")[2] or 0) >= gpu_count:
        raise RceVisionError(f"device {name} is not available: torch finds {gpu_count} GPUs")
    return torch.device(name)


def uses_bfloat16(precision: str, device: torch.device) -> bool:
    if precision != "auto":
        return precision == "mixed"
    return device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)


@contextlib.contextmanager
def use_threads(count: int) -> Iterator[None]:
    """Set torch's thread count. Its default is the core count, on which results would depend."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)


@contextlib.contextmanager
def configure_gpu_kernels(device: torch.device) -> Iterator[None]:
    """On a GPU, use deterministic float32 convolutions, and no kernel that needs a compiler."""
    with contextlib.ExitStack() as stack:
        if device.type == "cuda":
            stack.enter_context(
                torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)
            )
            # Otherwise torch sends outer products to Triton, which needs a C compiler.
            stack.enter_context(cast(Any, torch.backends.python_native).triton.disabled())
        yield


@contextlib.contextmanager
def use_seed(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch's generators, and restore the caller's state afterwards."""
    gpus = [device] if device.type == "cuda" else []
    with torch.random.fork_rng(devices=gpus):
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed)
        yield


def prepare_update_thread() -> None:
    torch.set_flush_denormal(True)  # A peaked softmax has many denormals, which are slow.
    if platform.libc_ver()[0] == "glibc":
        # Otherwise each update returns its buffers to the kernel and faults them in again.
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
