"""Headless OpenGL for MuJoCo, with no environment variables for the user to set."""

import atexit
import ctypes.util
import functools
import importlib
import importlib.util
import os
import sys
import threading
from pathlib import Path
from typing import Any, Protocol, cast

from rce_vision.envs.simulation.egl_device import initialize_assigned_display
from rce_vision.envs.simulation.gl_isolation import (
    get_current_context,
    patch_renderer_finalizers,
    preserve_gl_context,
)
from rce_vision.errors import RceVisionError

__all__ = [
    "GLContext",
    "configure_headless_rendering",
    "get_renderer_name",
    "get_thread_context",
    "preserve_gl_context",
]

_INSTALL_COMMANDS = {
    "egl": "sudo apt-get install libegl1 libgl1 libgl1-mesa-dri (Debian, Ubuntu) "
    "or sudo dnf install mesa-libEGL mesa-libGL mesa-dri-drivers (Fedora)",
    "osmesa": "sudo apt-get install libosmesa6 (Debian, Ubuntu)",
}
_MODULES_THAT_BIND_BACKEND = ("mujoco", "mujoco.gl_context", "mujoco.rendering.classic.gl_context")


class GLContext(Protocol):
    def make_current(self) -> None: ...
    def free(self) -> None: ...


_thread_contexts: dict[threading.Thread, GLContext] = {}


def get_thread_context() -> GLContext:
    """Return the calling thread's context, which is created on first use.

    Renderers share it, so their GL object ids are distinct and freeing one cannot affect another.
    """
    thread = threading.current_thread()
    if thread not in _thread_contexts:
        _thread_contexts[thread] = _create_context(1, 1)
        # Freeing it any later, during interpreter shutdown, prints errors.
        atexit.register(_thread_contexts[thread].free)
    patch_renderer_finalizers()
    return _thread_contexts[thread]


def get_renderer_name() -> str | None:
    """Return the `GL_RENDERER` string, or None if this thread has not rendered with OpenGL."""
    with preserve_gl_context():
        if not get_current_context():
            if not (context := _thread_contexts.get(threading.current_thread())):
                return None
            context.make_current()
        opengl = importlib.import_module("OpenGL.GL")
        name: bytes = opengl.glGetString(opengl.GL_RENDERER)
    return name.decode()


@functools.cache
def configure_headless_rendering() -> None:
    """Let users' MuJoCo environments render without a display, on the assigned GPU.

    It works before or after `import mujoco`. A `MUJOCO_GL` that the user has set takes precedence.
    """
    if sys.platform != "linux":
        return
    _prepare_mesa()
    has_egl = bool(ctypes.util.find_library("EGL"))
    if not os.environ.get("DISPLAY") and not os.environ.get("MUJOCO_GL"):
        if has_egl:
            os.environ["MUJOCO_GL"] = "egl"
        # MuJoCo selects its backend at import, and its default, GLFW, requires a display.
        for name in _MODULES_THAT_BIND_BACKEND:
            if name in sys.modules:
                cast(Any, sys.modules[name]).GLContext = _create_context
    if has_egl and _get_requested_backend() == "egl":
        initialize_assigned_display()


def _get_requested_backend() -> str:
    return os.environ.get("MUJOCO_GL", "").strip().lower()


def _prepare_mesa() -> None:
    # Triton, which torch's optimizers import, segfaults if Mesa's LLVM is loaded before its own.
    if "triton" not in sys.modules and importlib.util.find_spec("triton"):
        if "libLLVM" in Path("/proc/self/maps").read_text(errors="replace"):
            cast(Any, sys.modules)["triton"] = None  # Torch then treats it as not installed.
        else:
            importlib.import_module("triton")
    # For images this small, Mesa's rasterizer threads cost more than they save.
    os.environ.setdefault("LP_NUM_THREADS", "0")


def _create_context(max_width: int, max_height: int) -> GLContext:
    if sys.platform != "linux":
        return cast(GLContext, importlib.import_module("mujoco").GLContext(max_width, max_height))

    _prepare_mesa()
    backend = "osmesa" if _get_requested_backend() == "osmesa" else "egl"
    try:
        context_class = importlib.import_module(f"mujoco.{backend}").GLContext
        context_class._context = None  # Its finalizer reads this, even if `__init__` raised.
        if backend == "egl":
            initialize_assigned_display()
        context: GLContext = context_class(max_width, max_height)
    except Exception as error:  # PyOpenGL reports a missing library under several types.
        raise RceVisionError(
            f"cannot start headless OpenGL through {backend} ({error}). "
            f"Install it with: {_INSTALL_COMMANDS[backend]}"
        ) from error
    return context
