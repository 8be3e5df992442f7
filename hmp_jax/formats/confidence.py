"""Applying a tracker's confidence, or visibility, to the points that it estimated."""

import numpy as np
from jaxtyping import Bool, Float

# On a scale to 1, below which a point is missing. Raising it drops more usable estimates.
MIN_CONFIDENCE = 0.1


def find_low_confidence(
    confidences: Float[np.ndarray, "row point"],
) -> Bool[np.ndarray, "row point"]:
    """Returns where `confidences`, on a scale to 1 or 100, are below `MIN_CONFIDENCE`.

    NaN is not low. A column of zeros is unused, and one with negative values is on another scale.
    """
    scale = 100 if (confidences > 10).any() else 1
    is_used = (confidences > 0).any(0) & ~(confidences < 0).any(0)
    return is_used & (confidences < MIN_CONFIDENCE * scale)
