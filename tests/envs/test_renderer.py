"""Offscreen rendering."""

import mujoco
import numpy as np
import pytest

from rce_vision.envs.simulation.renderer import Renderer
from rce_vision.envs.views import Camera

_SIZE = 32
_SCENE = """
<mujoco><worldbody>
  <light pos="0.3 0 1"/>
  <geom type="plane" size="1 1 0.1"/>
  <geom type="box" size="0.1 0.1 0.1" pos="0 0 0.2" euler="0 20 30" rgba="1 0 0 1"/>
</worldbody></mujoco>
"""


@pytest.mark.parametrize("sample_count", [0, 4])
@pytest.mark.parametrize("rendering", ["fast", "stock"])
def test_an_image_equals_what_mujoco_reads_from_the_buffer(rendering, sample_count):
    model = mujoco.MjModel.from_xml_string(_SCENE)
    model.vis.quality.offsamples = sample_count
    data = mujoco.MjData(model)
    mujoco.mj_forward(model, data)
    camera = Camera(lookat=(0, 0, 0.1), distance=1, azimuth=90, elevation=-45, fovy=45)
    renderer = Renderer(model, camera, _SIZE, rendering)
    image = renderer.render(data)

    expected, viewport = np.empty_like(image), mujoco.MjrRect(0, 0, _SIZE, _SIZE)
    mujoco.mjr_readPixels(expected, None, viewport, renderer._resources)
    renderer.close()
    assert image.std() > 10
    np.testing.assert_array_equal(image, expected[::-1])
