"""A bar chart of a state vector, for observations that cannot be rendered."""

import numpy as np
from numpy.typing import NDArray

_BACKGROUND_COLOR = (240, 240, 240)
_POSITIVE_COLOR = (31, 78, 158)
_NEGATIVE_COLOR = (214, 96, 40)
_AXIS_COLOR = (120, 120, 120)


def plot_state_vector(state: np.ndarray, size: int) -> NDArray[np.uint8]:
    """Return a (size, size, 3) image with one vertical bar for each dimension of `state`.

    A value x has the height x / (1 + |x|). The scale is fixed, so any two charts are comparable.
    If `state` has more than `size` dimensions, an evenly spaced subset is shown.
    """
    values = np.ravel(state)[np.arange(size) * np.size(state) // size].astype(float)
    heights = values / (1 + np.abs(values))
    levels = np.linspace(1, -1, size)[:, None]
    image = np.full((size, size, 3), _BACKGROUND_COLOR, np.uint8)
    image[(levels > 0) & (levels <= heights)] = _POSITIVE_COLOR
    image[(levels < 0) & (levels >= heights)] = _NEGATIVE_COLOR
    image[size // 2] = _AXIS_COLOR
    return image
