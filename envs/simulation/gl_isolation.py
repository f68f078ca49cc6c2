"""Isolation of renderers that each own an OpenGL context.

GL calls go to the thread's current context, and every context numbers its objects from 1. A
renderer that draws or frees its objects while another's context is current corrupts the images.
"""

import contextlib
import ctypes
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

_FINALIZERS = (
    # Module, class, the method that frees, and the attributes of the GL and the MuJoCo context.
    ("mujoco", "Renderer", "close", "_gl_context", "_mjr_context"),
    ("gymnasium.envs.mujoco.mujoco_rendering", "OffScreenViewer", "free", "opengl_context", "con"),
    ("robosuite.utils.binding_utils", "MjRenderContext", "__del__", "gl_ctx", "con"),
)


@dataclass(frozen=True)
class ContextHandle:
    address: int | None
    make_current: Callable[[], object] = field(compare=False)


def get_current_context() -> ContextHandle | None:
    """Return the calling thread's EGL or GLFW context. It imports neither library."""
    if (egl := sys.modules.get("OpenGL.EGL")) and (context := egl.eglGetCurrentContext()):
        surfaces = map(egl.eglGetCurrentSurface, (egl.EGL_DRAW, egl.EGL_READ))
        arguments = (egl.eglGetCurrentDisplay(), *surfaces, context)

        def make_current() -> None:
            with contextlib.suppress(egl.EGLError):  # Its owner has destroyed it.
                egl.eglMakeCurrent(*arguments)

        return ContextHandle(_get_address(context), make_current)
    if (glfw := sys.modules.get("glfw")) and os.environ.get("MUJOCO_GL") != "egl":
        with warnings.catch_warnings(action="ignore"):  # GLFW warns if it is not initialized.
            window = glfw.get_current_context()
        if window:
            return ContextHandle(_get_address(window), lambda: glfw.make_context_current(window))
    return None


@contextlib.contextmanager
def preserve_gl_context() -> Iterator[None]:
    """Restore the current context on exit, or the caller's Gymnasium viewer would render black."""
    context = get_current_context()
    try:
        yield
    finally:
        if context:
            context.make_current()


class ContextTracker:
    """A context manager for calls into one environment, which activates that one's GL context.

    Gymnasium's and robosuite's renderers make their context current only when they create it.
    """

    def __init__(self) -> None:
        self._context: ContextHandle | None = None

    def __enter__(self) -> None:
        self._context_on_entry = get_current_context()
        if self._context and self._context != self._context_on_entry:
            self._context.make_current()
            self._context_on_entry = self._context

    def __exit__(self, *_: object) -> None:
        if (context := get_current_context()) != self._context_on_entry:
            self._context = context
            patch_renderer_finalizers()


def patch_renderer_finalizers() -> None:
    """Make the imported renderer classes free their objects in their own context.

    Unpatched, they use the current one, and the garbage collector can run them at any time.
    """
    for module_name, class_name, *attribute_names in _FINALIZERS:
        if renderer_class := getattr(sys.modules.get(module_name), class_name, None):
            _patch_finalizer(renderer_class, *attribute_names)


@functools.cache
def _patch_finalizer(
    renderer_class: type, method_name: str, context_name: str, resources_name: str
) -> None:
    original = getattr(renderer_class, method_name)

    @functools.wraps(original)
    def finalize(renderer: Any) -> None:
        if sys.is_finalizing():
            # The display is terminated by now, so the context's own finalizer would print errors.
            if context := getattr(renderer, context_name, None):
                context._context = None
            return
        previous, own = get_current_context(), None
        # This fails if the renderer is half constructed, or current on another thread.
        with contextlib.suppress(Exception):
            getattr(renderer, context_name).make_current()
            own = get_current_context()
            getattr(renderer, resources_name).free()
        original(renderer)
        if previous and previous != own:
            previous.make_current()

    setattr(renderer_class, method_name, finalize)


def _get_address(pointer: Any) -> int | None:
    return ctypes.cast(pointer, ctypes.c_void_p).value
