import shutil

import pytest

from tests.datasets.helpers import LEROBOT_SAMPLE


@pytest.fixture(autouse=True)
def _redirect_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def lerobot_copy(tmp_path):
    return shutil.copytree(LEROBOT_SAMPLE, tmp_path / "lerobot")
