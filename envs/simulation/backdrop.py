"""A cache of the floor's image.

A software rasterizer shades every pixel of the floor, also those that the table covers, which takes
nearly half of the time of a frame. Meta-World's floor hides nothing, so it can be rendered once and
composited behind the rest of the scene.
"""

from collections.abc import Callable

import mujoco
import numpy as np
from numpy.typing import NDArray

_FLAG = "has_backdrop"
_OPAQUE = 255
_PLANE = mujoco.mjtGeom.mjGEOM_PLANE
_SCENE_CAMERA_FIELDS = ("pos", "forward", "up")
_HEADLIGHT_FIELDS = ("ambient", "diffuse", "specular")
_FLOOR_FIELDS = ("geom_rgba", "geom_size", "geom_matid")


def enable_backdrop(spec: mujoco.MjSpec) -> None:
    """Declare that the scene's floor, which must be its first geom, hides no other geom."""
    spec.add_numeric(name=_FLAG, size=1)


def has_backdrop(model: mujoco.MjModel) -> bool:
    return bool(mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_NUMERIC, _FLAG) >= 0)


class Backdrop:
    """Renders one camera's view, and reuses the floor's image until its appearance changes.

    Args:
        model: A model for which `has_backdrop` is true.
        scene: The scene that `draw_scene` draws.
        draw_scene: Returns the scene as an RGBA image. Alpha is the coverage of each pixel.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        scene: mujoco.MjvScene,
        draw_scene: Callable[[], NDArray[np.uint8]],
    ) -> None:
        self._scene = scene
        self._draw_scene = draw_scene
        self._floor = scene.geoms[0]
        self._colors = [geom.rgba for geom in scene.geoms]
        # Views, which follow edits to the model.
        self._appearance = [
            *(getattr(model, name) for name in dir(model) if name.startswith(("light_", "mat_"))),
            *(getattr(model, name)[:1] for name in _FLOOR_FIELDS),
            *(getattr(model.vis.headlight, name) for name in _HEADLIGHT_FIELDS),
            *(getattr(scene.camera[0], name) for name in _SCENE_CAMERA_FIELDS),
            model.cam_fovy,
            self._floor.pos,
            self._floor.mat,
        ]
        self._key = b""

    def render(self, data: mujoco.MjData) -> NDArray[np.uint8]:
        """Return the RGBA image of the scene, which must have just been updated from `data`."""
        is_floor_visible = self._floor.objid == 0 and self._floor.type == _PLANE
        # Blending overwrites the coverage, so translucent geoms need the floor behind them.
        if not is_floor_visible or any(rgba[3] < 1 for rgba in self._colors[: self._scene.ngeom]):
            return self._draw_scene()
        self._floor.type = mujoco.mjtGeom.mjGEOM_NONE
        foreground = self._draw_scene()
        transparency = _OPAQUE - foreground[..., 3:]
        if not transparency.any():
            return foreground
        arrays = (*self._appearance, data.light_xpos, data.light_xdir)
        if (key := b"".join(array.tobytes() for array in arrays)) != self._key:
            self._floor.type, self._scene.ngeom = _PLANE, 1
            self._key, self._floor_image = key, self._draw_scene().astype(np.uint16)
        image: NDArray[np.uint8] = foreground + (
            transparency * self._floor_image // _OPAQUE
        ).astype(np.uint8)
        return image
