import numpy as np
import pytest

from rce_vision.envs.pixel_env import PixelEnv
from rce_vision.envs.simulation import renderer


def dim_lights(model):
    model.light_diffuse *= 0.2


def recolor_floor(model):
    model.material("basic_floor").rgba = (0, 0, 1, 1)


def make_table_translucent(model):
    model.geom_rgba[model.geom_bodyid == model.body("tablelink").id] = (1, 0, 0, 0.5)


def hide_floor(model):
    model.geom("floor").group = 3


@pytest.mark.parametrize("edit", [dim_lights, recolor_floor, make_table_translucent, hide_floor])
def test_a_cached_floor_gives_the_same_image_before_and_after_a_model_edit(edit, monkeypatch):
    with PixelEnv("clearing", wrist_camera=True) as env:
        env.reset(seed=0)
        task, rng = env.task, np.random.default_rng(0)
        monkeypatch.setattr(renderer, "has_backdrop", lambda model: False)
        uncached = renderer.Renderer(task.model, task.camera, 64, "fast")
        for step in range(4):
            if step == 2:
                edit(task.model)
            observation = env.step(rng.uniform(-1, 1, 4))[0]
            for key, camera_name in (("pixels", None), ("wrist", "gripperPOV")):
                expected = uncached.render(task.data, camera_name).astype(int)
                # Only a pixel in which an edge crosses the horizon differs by more than rounding.
                assert (np.abs(observation[key] - expected).max(-1) > 2).sum() <= 4
        uncached.close()
