from unittest import mock

import pytest

from tests.sweeps import user_script


@pytest.fixture
def slider_examples(tmp_path_factory):
    """Register the components of `user_script` for one test, and return an examples file."""
    with mock.patch.dict("rce_vision.utils.registry._user_entries", clear=True):
        user_script.register_components()
        yield user_script.write_examples(tmp_path_factory.mktemp("examples"))
