"""A precise up direction, from a plane fitted to the foot contacts and the path of the pelvis.

A forecast extrapolates any error in the floor's slope along the direction of travel: 5 degrees add
15% to its error, and 10 degrees 50%. `find_up` alone resolves only about 10 degrees.

Lengths are in leg lengths and angles in radians. The constants were tuned on CMU recordings.
"""

import numpy as np
from jaxtyping import Float

from hmp_jax.motion.vectors import compute_lengths, normalize_vectors
from hmp_jax.retargeting.humanoid import ANKLES, AXES, CHEST, PELVIS, TOES, BodyFrames
from hmp_jax.retargeting.up_axis import Direction, estimate_body_axis

Points = Float[np.ndarray, "frame 3"]
_MAX_POSE_COUNT = 100
_ITERATION_COUNT = 3
# The error of a contact's and of the pelvis's height. Smaller values detect a tilt from less
# travel, and tilt more level recordings by mistake.
_CONTACT_STD = 0.005
_PELVIS_STD = 0.02
_PELVIS_RESIDUAL_GAIN = 4.0  # the pelvis's residuals, as in a squat, are correlated over time
_AIRBORNE_HEIGHT = 0.03  # a contact this far above the plane has half the weight
_SIGNIFICANCE = 2.5  # in standard deviations
_TILTED_SIGNIFICANCE = 1.0  # to replace an estimate that already rules out a level camera
_MIN_TILT = 0.02  # costs under 1% of the error
_MAX_CORRECTION = 0.3  # a steeper plane is a staircase
# A correction is rejected if it multiplies the variation of the pelvis's height by more than this:
# the feet were then not on a floor. Lower ratios also reject true tilts in windows of under a step.
_MAX_PATH_STD_RATIO = 3.0
_MIN_PATH_STD = 0.002


def refine_up(body: BodyFrames, coarse_up: Direction) -> Direction:
    """Returns the normal of the floor, with the body's axis as a Gaussian prior.

    The result is `coarse_up` if the plane cannot be the floor, or does not differ significantly.

    Args:
        body: successive poses in leg lengths, with NaN for absent joints.
        coarse_up: the result of `find_up`.
    """
    body = body[:: -(len(body) // _MAX_POSE_COUNT + 1)][::-1]
    prior, prior_std = estimate_body_axis(body)
    if compute_lengths(prior - coarse_up) > _MAX_CORRECTION:  # crawling or lying
        prior = coarse_up
    is_present = np.isfinite(body[0, :, 0])
    feet = body[:, np.array([ANKLES, TOES])[:, is_present[ANKLES]]]
    weights = np.ones(len(body))
    path_covariance = _compute_covariance(body[:, PELVIS if is_present[PELVIS] else CHEST], weights)
    up = coarse_up
    contact_variance = _CONTACT_STD**2
    path_variance = _PELVIS_STD**2
    for iteration in range(_ITERATION_COUNT):
        # Residuals from `coarse_up` contain the tilt itself, so the first fit is unweighted.
        if iteration > 0:
            path_variance = _PELVIS_STD**2 + _PELVIS_RESIDUAL_GAIN * (up @ path_covariance @ up)
        precision = np.eye(3) / prior_std**2 + path_covariance / path_variance
        if feet.size:
            contacts = _find_contacts(feet, up)
            if iteration > 0:
                residuals = contacts @ up
                residuals -= weights @ residuals / weights.sum()
                weights = 1 / (1 + (np.maximum(residuals, 0) / _AIRBORNE_HEIGHT) ** 2)
                contact_variance = _CONTACT_STD**2 + residuals.var()
            precision += _compute_covariance(contacts, weights) / contact_variance
        up = normalize_vectors(np.linalg.solve(precision, prior))
    correction = up - coarse_up
    if (
        compute_lengths(up - prior) > _SIGNIFICANCE * prior_std
        or compute_lengths(correction) > _MAX_CORRECTION
    ):
        return coarse_up
    if _compute_height_std(path_covariance, up) > _MAX_PATH_STD_RATIO * max(
        _compute_height_std(path_covariance, coarse_up), _MIN_PATH_STD
    ):
        return coarse_up
    axis = AXES[(AXES @ up).argmax()]
    if compute_lengths(up - axis) < _MIN_TILT:
        return axis
    threshold = _SIGNIFICANCE if abs(coarse_up).max() == 1 else _TILTED_SIGNIFICANCE
    return up if correction @ precision @ correction > threshold**2 else coarse_up


def _find_contacts(feet: Float[np.ndarray, "frame 2 side 3"], up: Direction) -> Points:
    """Returns each frame's lowest ankle or toe, less the height of such a joint on the floor."""
    planted_heights = np.sort((feet @ up).min(2), axis=0)[len(feet) // 5]
    soles = (feet - planted_heights[:, None, None] * up).reshape(len(feet), -1, 3)
    return soles[np.arange(len(feet)), (soles @ up).argmin(1)]


def _compute_height_std(covariance: Float[np.ndarray, "3 3"], up: Direction) -> float:
    return float(abs(up @ covariance @ up) ** 0.5)


def _compute_covariance(
    points: Points, weights: Float[np.ndarray, " frame"]
) -> Float[np.ndarray, "3 3"]:
    weights = weights / weights.sum()
    centred = points - weights @ points
    return centred.T * weights @ centred
