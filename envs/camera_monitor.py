"""Detection of a camera that has stopped delivering images."""

import numpy as np
from numpy.typing import NDArray

from rce_vision.errors import RceVisionError

_TOLERANCE_LEVELS = 2
_MAX_BLANK_EPISODES = 3
"""An occluded camera is blank too, but recovers when the environment is reset."""


class CameraMonitor:
    """Raises an error once a camera has shown one uniform color for several episodes."""

    def __init__(self, description: str) -> None:
        self._description = description
        self._color = np.zeros(3, np.int16)
        self._blank_episode_count = 0

    def check_image(self, image: NDArray[np.uint8], *, is_first_step: bool) -> None:
        """Record an image with shape (height, width, 3).

        Episodes are counted at their first step, since some cameras are blank at every reset.
        """
        if np.abs(image - self._color).max() > _TOLERANCE_LEVELS:
            self._color, self._blank_episode_count = image[0, 0].astype(np.int16), 0
            return
        self._blank_episode_count += is_first_step
        if self._blank_episode_count >= _MAX_BLANK_EPISODES:
            raise RceVisionError(
                f"{self._description} has been blank (uniform RGB {self._color.tolist()}) for "
                f"{_MAX_BLANK_EPISODES} consecutive episodes; check the camera or renderer. "
                "A run that had started continues from its latest snapshot with --resume"
            )
