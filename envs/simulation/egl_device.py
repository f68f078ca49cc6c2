"""Selection of the EGL device that corresponds to `CUDA_VISIBLE_DEVICES`.

EGL ignores that variable, lists GPUs in a different order than CUDA, and lists Mesa's devices too,
so a CUDA index is not an EGL index. The driver is asked for the correspondence instead.
"""

import ctypes
import importlib
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

_DEVICE_VARIABLE = "MUJOCO_EGL_DEVICE_ID"
_EGL_CUDA_DEVICE_NV = 0x323A
_NO_GPU_VALUES = ("", "-1")


class EglDevice(NamedTuple):
    cuda_index: int | None = None
    """The index among the visible CUDA devices. None for a hidden GPU or another vendor's."""
    is_software: bool = False


def initialize_assigned_display() -> None:
    """Open MuJoCo's EGL display, which all its contexts share, on the assigned device.

    This does nothing if the user set `MUJOCO_EGL_DEVICE_ID`, or if the display is open already.
    """
    visible_devices = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible_devices is None or _DEVICE_VARIABLE in os.environ:
        return
    backend = importlib.import_module("mujoco.egl")
    if backend.EGL_DISPLAY is not None:
        return
    index = select_device_index(query_devices(backend.EGL), visible_devices)
    if index is None:
        return
    # The variable must not stay set: a child process may be assigned another GPU, and robosuite
    # asserts that it is one of the CUDA indices.
    os.environ[_DEVICE_VARIABLE] = str(index)
    try:
        backend.GLContext(1, 1).free()
    finally:
        del os.environ[_DEVICE_VARIABLE]


def select_device_index(devices: Sequence[EglDevice], visible_devices: str) -> int | None:
    """Return the index of the first assigned GPU, or of the software device if none is assigned.

    None means that EGL does not list such a device.
    """
    has_gpu = visible_devices.strip() not in _NO_GPU_VALUES
    matches = [device.cuda_index == 0 if has_gpu else device.is_software for device in devices]
    return matches.index(True) if any(matches) else None


def query_devices(egl: Any) -> list[EglDevice]:
    """Describe the devices that `MUJOCO_EGL_DEVICE_ID` indexes, given `mujoco.egl.EGL`."""
    query_string = ctypes.CFUNCTYPE(ctypes.c_char_p, ctypes.c_void_p, ctypes.c_int)(
        egl.eglGetProcAddress("eglQueryDeviceStringEXT")
    )
    query_attribute = ctypes.CFUNCTYPE(
        ctypes.c_uint, ctypes.c_void_p, ctypes.c_int, ctypes.POINTER(ctypes.c_ssize_t)
    )(egl.eglGetProcAddress("eglQueryDeviceAttribEXT"))
    devices = []
    for handle in egl.eglQueryDevicesEXT():
        extensions = (query_string(handle, int(egl.EGL_EXTENSIONS)) or b"").split()
        cuda_index = ctypes.c_ssize_t()
        is_visible = b"EGL_NV_device_cuda" in extensions and query_attribute(
            handle, _EGL_CUDA_DEVICE_NV, ctypes.byref(cuda_index)
        )
        is_software = b"EGL_MESA_device_software" in extensions
        devices.append(EglDevice(cuda_index.value if is_visible else None, is_software))
    egl.eglGetError()  # Clears the error that the query of a hidden GPU sets.
    return devices
