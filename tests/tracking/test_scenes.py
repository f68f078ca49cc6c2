import functools

import imageio.v3 as imageio
import numpy as np

from rce_vision.runs.directory import RunFiles
from rce_vision.tracking import panels
from rce_vision.utils.state_plot import plot_state_vector
from tests.helpers import train_briefly
from tests.toy import StateToy


def test_external_state_run_without_a_renderer_shows_state_plots(tmp_path):
    state = np.array([0.7, 0.2], np.float32)
    examples = state + np.linspace(0, 1e-6, 10, dtype=np.float32)[:, None]
    make_env = functools.partial(StateToy, has_renderer=False)
    train_briefly(tmp_path, make_env, examples=examples, observation_type="state", steps=32)
    files = RunFiles(tmp_path)
    first_example = imageio.imread(files.final_frames)[18 : 18 + 96, :96]  # Below the caption.
    np.testing.assert_array_equal(first_example, plot_state_vector(state, 96))
    assert (files.get_media_directory(32) / panels.VIDEO.file_name).exists()
    assert "data:video/mp4" in files.report.read_text()
