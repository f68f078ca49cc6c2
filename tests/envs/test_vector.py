import os
import signal
import threading

import numpy as np
import pytest

import rce_vision
from rce_vision import RceVisionError
from rce_vision.envs import vector
from rce_vision.envs.spec import EnvSpec
from rce_vision.envs.vector import VectorEnv
from tests.helpers import ROOT, have_equal_weights, run_python, train_briefly
from tests.toy import Toy

pytestmark = pytest.mark.usefixtures("_skip_media")

RESET = {0: 7}


def test_workers_change_no_weight(finished_run, tmp_path):
    assert have_equal_weights(train_briefly(tmp_path, workers=2), finished_run)


def test_worker_error_timeout_and_exit_are_each_reported(monkeypatch):
    with VectorEnv(EnvSpec("clearing"), 1, 1) as envs:
        envs.step(RESET)
        with pytest.raises(RceVisionError, match=r"worker 0 .* 4 finite numbers"):
            envs.step({0: np.full(4, np.nan)})

        process = envs.workers[0].process
        os.kill(process.pid, signal.SIGSTOP)
        with monkeypatch.context() as patch:
            patch.setattr(vector, "RESPONSE_TIMEOUT_SECONDS", 0.2)
            with pytest.raises(RceVisionError, match=r"worker 0 .* stalled"):
                envs.step(RESET)

        process.kill()
        with pytest.raises(RceVisionError, match=rf"0 \(process {process.pid}\) died .* -9"):
            envs.step(RESET)


def test_user_exceptions_keep_their_type_and_traceback_in_a_worker(tmp_path):
    class FailingToy(Toy):
        def step(self, action):
            if action[0] > 0:
                raise ConnectionResetError("the arm is offline")
            raise ValueError(threading.Lock())  # It cannot be pickled.

        def close(self):
            (tmp_path / "closed").touch()

    with VectorEnv(EnvSpec("toy", factory=FailingToy), 1, 1) as envs:
        envs.step(RESET)
        with pytest.raises(ConnectionResetError, match=r"(?s)arm is offline.*py.*, in step"):
            envs.step({0: np.ones(2)})
        with pytest.raises(RuntimeError, match=r"(?s)ValueError: <unlocked.*, in step"):
            envs.step({0: -np.ones(2)})
    assert envs.workers[0].process.returncode == 0
    assert (tmp_path / "closed").exists()


def test_constructor_exception_reaches_the_parent():
    def make_env():
        raise EOFError("empty calibration file")

    with (
        VectorEnv(EnvSpec("toy", factory=make_env), 1, 1) as envs,
        pytest.raises(EOFError, match=r"(?s)calibration.*in make_env"),
    ):
        envs.step(RESET)


def test_registered_factory_gets_env_kwargs_in_a_worker():
    rce_vision.register_task("worker_toy", lambda length: Toy(terminal_step=length))
    with VectorEnv(EnvSpec("worker_toy", env_kwargs={"length": 1}), 1, 1) as envs:
        envs.step(RESET)
        assert envs.step({0: np.zeros(2)})[0].terminated


def test_script_without_main_guard_can_use_workers(tmp_path):
    script = (
        "from tests.toy_runs import train_toy\n"
        "print('ran')\n"
        "train_toy('run', workers=1, steps=60, eval_every=9999)"
    )
    (tmp_path / "script.py").write_text(script)
    process = run_python("script.py", cwd=tmp_path, PYTHONPATH=str(ROOT), WANDB_MODE="disabled")
    assert (process.returncode, process.stdout, process.stderr) == (0, "ran\n", "")
