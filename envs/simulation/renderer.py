"""Offscreen rendering of small images, optionally without the effects that are slow on a CPU."""

import functools
import importlib
import weakref

import mujoco
import numpy as np
from numpy.typing import NDArray

from rce_vision.envs.simulation.backdrop import Backdrop, has_backdrop
from rce_vision.envs.simulation.gl import GLContext, get_thread_context
from rce_vision.envs.views import GOAL_MARKER_GROUP, Camera, Rendering

_SLOW_EFFECTS = (
    mujoco.mjtRndFlag.mjRND_SHADOW,
    mujoco.mjtRndFlag.mjRND_REFLECTION,
    mujoco.mjtRndFlag.mjRND_SKYBOX,
    mujoco.mjtRndFlag.mjRND_HAZE,
)


class Renderer:
    """Renders square RGB images of one model. Use it only on the thread that created it."""

    def __init__(
        self, model: mujoco.MjModel, camera: Camera, size: int, rendering: Rendering
    ) -> None:
        self._model = model

        self._camera = mujoco.MjvCamera()
        self._camera.lookat = camera.lookat
        self._camera.distance = camera.distance
        self._camera.azimuth = camera.azimuth
        self._camera.elevation = camera.elevation
        model.vis.global_.fovy = camera.fovy

        self._options = mujoco.MjvOption()
        self._options.sitegroup = 0  # Meta-World's goal and fingertip markers are sites.
        self._scene = mujoco.MjvScene(model, maxgeom=model.ngeom)
        if rendering == "fast":
            for effect in _SLOW_EFFECTS:
                self._scene.flags[effect] = False

        self._gl_context = get_thread_context()
        self._gl_context.make_current()
        model.vis.global_.offwidth = model.vis.global_.offheight = size
        self._resources = mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        self.close = weakref.finalize(self, _free_resources, self._gl_context, self._resources)
        self.close.atexit = False  # Freeing the context at exit frees its resources too.

        self._draw_scene = functools.partial(_draw_scene, self._scene, self._resources, size)
        self._has_backdrop = rendering == "fast" and has_backdrop(model)
        self._backdrops: dict[str | None, Backdrop] = {}

    def render(self, data: mujoco.MjData, camera_name: str | None = None) -> NDArray[np.uint8]:
        """Return an image with shape (size, size, 3).

        Args:
            data: The simulator state.
            camera_name: A camera of the model, to use instead of the constructor's `camera`.
                It does not show the goal marker.
        """
        camera = self._camera
        if camera_name:
            camera = mujoco.MjvCamera()
            camera.type = mujoco.mjtCamera.mjCAMERA_FIXED
            camera.fixedcamid = self._model.camera(camera_name).id
        self._options.geomgroup[GOAL_MARKER_GROUP] = not camera_name
        all_categories = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self._model, data, self._options, None, camera, all_categories, self._scene
        )
        self._gl_context.make_current()
        if self._has_backdrop and camera_name not in self._backdrops:
            self._backdrops[camera_name] = Backdrop(self._model, self._scene, self._draw_scene)
        backdrop = self._backdrops.get(camera_name)
        image = backdrop.render(data) if backdrop else self._draw_scene()
        return np.ascontiguousarray(image[::-1, :, :3])


def _draw_scene(
    scene: mujoco.MjvScene, resources: mujoco.MjrContext, size: int
) -> NDArray[np.uint8]:
    """Return an RGBA image, with its bottom row first."""
    opengl = importlib.import_module("OpenGL.GL")  # Only after MuJoCo has selected a platform.
    viewport, image = mujoco.MjrRect(0, 0, size, size), np.empty((size, size, 4), np.uint8)
    mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, resources)
    mujoco.mjr_render(viewport, scene, resources)
    # `mjr_readPixels` reads no alpha, and each read waits for the GPU, so this replaces it.
    if resources.offFBO_r:  # Resolve the multisampled buffer into this second one.
        bounds = (0, 0, size, size)
        opengl.glBindFramebuffer(opengl.GL_DRAW_FRAMEBUFFER, resources.offFBO_r)
        opengl.glBlitFramebuffer(*bounds, *bounds, opengl.GL_COLOR_BUFFER_BIT, opengl.GL_NEAREST)
    opengl.glBindFramebuffer(opengl.GL_READ_FRAMEBUFFER, resources.offFBO_r or resources.offFBO)
    opengl.glReadPixels(0, 0, size, size, opengl.GL_RGBA, opengl.GL_UNSIGNED_BYTE, image)
    return image


def _free_resources(gl_context: GLContext, resources: mujoco.MjrContext) -> None:
    gl_context.make_current()
    resources.free()
