import textwrap
from types import SimpleNamespace

import pytest

from rce_vision.envs.simulation import egl_device
from rce_vision.envs.simulation.egl_device import EglDevice, select_device_index
from tests.helpers import run_python

DEVICES = [EglDevice(), EglDevice(1), EglDevice(0), EglDevice(), EglDevice(is_software=True)]


def run_script(script, **variables):
    process = run_python("-c", textwrap.dedent(script), **variables)
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.parametrize(
    ("devices", "visible_devices", "expected"),
    [
        (DEVICES, "3,1", 2),
        (DEVICES, "GPU-5e3b", 2),
        (DEVICES, "", 4),
        (DEVICES, "-1", 4),
        (DEVICES[3:], "0", None),
    ],
)
def test_egl_device_follows_the_assigned_gpu(devices, visible_devices, expected):
    assert select_device_index(devices, visible_devices) == expected


def test_display_opens_on_the_assigned_gpu_and_children_inherit_nothing(monkeypatch):
    environment, opened = {"CUDA_VISIBLE_DEVICES": "3"}, []

    def create_context(*_):
        opened.append(environment["MUJOCO_EGL_DEVICE_ID"])
        return SimpleNamespace(free=lambda: None)

    backend = SimpleNamespace(EGL_DISPLAY=None, EGL=None, GLContext=create_context)
    monkeypatch.setattr(egl_device, "os", SimpleNamespace(environ=environment))
    monkeypatch.setattr(egl_device, "importlib", SimpleNamespace(import_module=lambda _: backend))
    monkeypatch.setattr(egl_device, "query_devices", lambda _: DEVICES)
    egl_device.initialize_assigned_display()
    assert (opened, environment) == (["2"], {"CUDA_VISIBLE_DEVICES": "3"})
    environment["MUJOCO_EGL_DEVICE_ID"] = "0"
    egl_device.initialize_assigned_display()
    assert opened == ["2"]


def test_renderers_are_isolated_with_mujoco_imported_first_and_no_display():
    run_script(
        """
        import gc, gymnasium, mujoco
        from rce_vision.envs.simulation.gl import get_renderer_name
        from rce_vision.envs.spec import EnvSpec

        assert get_renderer_name() is None
        size = {"width": 48, "height": 48}
        env = EnvSpec("reacher", factory=lambda: gymnasium.make("Reacher-v5", **size)).make()
        expected = env.reset(seed=0)[0]
        assert expected.std() > 10
        assert "llvmpipe" in get_renderer_name()

        other = EnvSpec("InvertedPendulum-v5", env_kwargs=size).make()
        assert (env.reset(seed=0)[0] == expected).all()
        other.close(); del other; env.reset(); gc.collect()
        assert (env.reset(seed=0)[0] == expected).all()

        discarded = mujoco.Renderer(mujoco.MjModel.from_xml_string("<mujoco/>"), 48, 48)
        env.reset(); del discarded
        assert (env.reset(seed=0)[0] == expected).all()
        """,
        CUDA_VISIBLE_DEVICES="",
    )


def test_caller_can_render_after_load_policy_and_after_check_examples():
    run_script(
        """
        import gymnasium, mujoco, rce_vision

        rce_vision.load_policy("tests/stored/v2")
        make = lambda: gymnasium.make("Reacher-v5", render_mode="rgb_array", width=48, height=48)
        env = make(); env.reset(seed=0); expected = env.render()
        rce_vision.check_examples(make, [expected], quiet=True)
        import torch._dynamo
        assert expected.std() > 10 and (env.render() == expected).all()
        env.close()
        """
    )
