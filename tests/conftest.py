import gc
import os
import signal
import sys

import pytest
from hypothesis import settings

# Set before anything imports wandb, and inherited by subprocesses: tests send nothing anywhere.
os.environ.update(WANDB_MODE="disabled", WANDB_ERROR_REPORTING="false")
# Tests run on every core, and contending OpenMP threads slow small operations by up to 50x.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")

# Without cached bytecode, importing torch takes twice as long, in every subprocess.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

# A shell ignores SIGINT in background jobs, and the Ctrl-C tests would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "slow: runs first, so that no worker finishes long after the others"
    )


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full garbage collection scans all of torch.


@pytest.fixture(autouse=True, scope="session")
def _redirect_wandb_directories(tmp_path_factory):
    home = tmp_path_factory.mktemp("wandb")
    for name in ("WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
        os.environ[name] = str(home)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    from tests.helpers import SPECIAL_CHARACTER_NAME, train_briefly

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WANDB_MODE", "offline")
        return train_briefly(tmp_path_factory.mktemp("runs") / SPECIAL_CHARACTER_NAME)


@pytest.fixture(scope="session")
def toy_run(tmp_path_factory):
    from tests.helpers import skip_media
    from tests.toy_runs import train_toy

    with skip_media():
        return train_toy(tmp_path_factory.mktemp("toy"))


@pytest.fixture
def _skip_media():
    from tests.helpers import skip_media

    with skip_media():
        yield
