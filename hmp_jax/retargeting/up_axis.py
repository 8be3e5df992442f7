"""Coarse estimation of the up direction, from the body's axis and its contacts with the floor.

Lengths are in leg lengths and angles in radians. The constants were tuned on CMU recordings.
"""

import contextlib

import numpy as np
from jaxtyping import Float

from hmp_jax._internal.errors import UserError
from hmp_jax.motion.vectors import compute_lengths, normalize_vectors
from hmp_jax.retargeting.humanoid import (
    ANKLES,
    AXES,
    CHEST,
    ELBOWS,
    HIPS,
    KNEES,
    PELVIS,
    UP_AXES,
    BodyFrames,
)

Direction = Float[np.ndarray, " 3"]
Points = Float[np.ndarray, "frame point 3"]
# The standard deviation of a pose's axis from the vertical: when straight, its increase per unit of
# flexion, and without legs. Higher values give the floor more weight than the posture.
_LEAN_STD = 0.06
_LEAN_STD_PER_FLEXION = 1.5
_LEGLESS_LEAN_STD = 0.15
_CONTACT_HEIGHT_STD = 0.04  # of a foot on the floor
# In standard deviations. An estimate within this of a coordinate axis is rounded to the axis. A
# higher value tilts fewer level recordings by mistake, and misses larger tilts.
_SIGNIFICANCE = 2.5
# Thresholds on the standard deviation of the body's axis. Lower ones detect more crawling and
# lying, and run the search over directions on more upright motion.
_UPRIGHT_STD = 0.14  # below this there is no search: feet that leave the floor are on stairs
_TUMBLING_STD = 0.5  # above this there is always a search
_INVERTED_STD = 1.0  # above this the search includes directions opposite to the body's axis
_MIN_SEARCH_COSINE = -0.35  # between the body's axis and a searched direction, otherwise
_MAX_FLOOR_GAP = 0.07  # a larger mean gap between body and floor starts the search
# The search's result is accepted below this fraction of the first estimate's cost, and below the
# cost that a climber has in any direction. Higher limits accept more wrong directions.
_MAX_COST_RATIO = 0.85
_MAX_COST = 0.53
_SEARCH_STD = 0.13  # the error of the search's result
_MAX_SEARCH_POSE_COUNT = 60  # the search's time is proportional to this
_SLIP_WEIGHT = 0.4  # the cost of contacts that move as fast as the body
_TYPICAL_SLIP_COST = 0.3  # replaces that cost where it cannot be measured
_CONTACT_HEIGHT_SCALE = 0.1  # a joint this far above the lowest has 1/e of its contact weight


def _make_fibonacci_sphere(count: int) -> Float[np.ndarray, "direction 3"]:
    """Returns `count` almost uniformly distributed unit vectors."""
    heights = np.linspace(-1, 1, count)
    azimuths = np.arange(count) * np.pi * (3 - 5**0.5)
    radii = np.sqrt(1 - heights**2)
    return np.column_stack([radii * np.cos(azimuths), heights, radii * np.sin(azimuths)])


_SEARCH_DIRECTIONS = np.concatenate([AXES, _make_fibonacci_sphere(800)])


def parse_up(text: str | None) -> Direction | None:
    """Parses an axis such as "-y", or a direction such as "0,0.87,0.5", to a unit vector."""
    if text is None:
        return None
    if text in UP_AXES:
        return AXES[UP_AXES.index(text)]
    with contextlib.suppress(ValueError):
        up = np.array(str(text).split(","), float)
        if len(up) == 3 and 0 < compute_lengths(up) < np.inf:
            return up / compute_lengths(up)
    raise UserError(
        f"Unknown up axis '{text}'. up must be one of {', '.join(UP_AXES)}, or a direction X,Y,Z."
    )


def format_up(up: Direction) -> str:
    """Returns the text that `parse_up` parses to `up`."""
    axis_index = int((AXES @ up).argmax())
    if up @ AXES[axis_index] > 1 - 1e-9:
        return UP_AXES[axis_index]
    return ",".join(f"{coordinate:.3f}" for coordinate in up)


def find_up(body: BodyFrames, has_floor: bool = True) -> Direction:
    """Estimates the up direction.

    Most recordings are level, so the result is a coordinate axis unless it differs significantly.

    Args:
        body: successive poses in leg lengths, with NaN for absent joints.
        has_floor: False for hip-centred motion, in which the floor moves relative to the origin.
    """
    is_present = np.isfinite(body[0, :, 0])
    body_axis, axis_std = estimate_body_axis(body)
    ankles = [joint for joint in ANKLES if is_present[joint]]
    support_joints = ankles or [PELVIS if is_present[PELVIS] else CHEST]
    up = _fit_floor_normal(body_axis, axis_std, body[:, support_joints])
    if not ankles or not is_present[CHEST] or axis_std < _UPRIGHT_STD:
        return up
    # If the body's axis were up, a person who crawls or lies would not stay on the floor.
    points = body[:: len(body) // _MAX_SEARCH_POSE_COUNT + 1, is_present]
    initial_costs = _compute_support_costs(points, up[None], has_floor)[:, 0]
    if initial_costs[0] < _MAX_FLOOR_GAP and axis_std < _TUMBLING_STD:
        return up
    candidates = _SEARCH_DIRECTIONS
    if axis_std <= _INVERTED_STD:
        candidates = candidates[candidates @ body_axis > _MIN_SEARCH_COSINE]
    costs = _compute_support_costs(points, candidates, has_floor).sum(0)
    if costs.min() > min(_MAX_COST_RATIO * initial_costs.sum(), _MAX_COST):
        return up
    best_up = _fit_floor_normal(candidates[costs.argmin()], _SEARCH_STD, points)
    is_axis = abs(up).max() == 1
    if is_axis and compute_lengths(best_up - up) < _SIGNIFICANCE * _SEARCH_STD:
        return up
    return best_up


def estimate_body_axis(body: BodyFrames) -> tuple[Direction, float]:
    """Returns the mean direction from feet to chest, and its standard deviation from the vertical.

    Straight poses have the most weight.
    """
    is_present = np.isfinite(body[0, :, 0])
    has_leg = is_present[ANKLES]
    top = body[:, CHEST if is_present[CHEST] else PELVIS]
    if has_leg.any():
        hips, knees, ankles = (body[:, joints][:, has_leg] for joints in (HIPS, KNEES, ANKLES))
        trunk = (top - body[:, PELVIS])[:, None]
        chain_lengths = (
            compute_lengths(trunk) + compute_lengths(hips - knees) + compute_lengths(knees - ankles)
        )
        flexion = 1 - (compute_lengths(trunk + hips - ankles) / (chain_lengths + 1e-12)).max(1)
        pose_axes = normalize_vectors(top - ankles.mean(1))
        lean_stds = _LEAN_STD + _LEAN_STD_PER_FLEXION * flexion
    elif is_present[PELVIS]:
        pose_axes = normalize_vectors(top - body[:, PELVIS])
        lean_stds = np.full(len(body), _LEGLESS_LEAN_STD)
    else:
        pose_axes = normalize_vectors(top - np.nanmean(body[:, ELBOWS], axis=1))
        lean_stds = np.full(len(body), 2 * _LEGLESS_LEAN_STD)
    # A lying pose is as straight as a standing one, so poses are also weighted by their speed.
    velocities = np.diff(body[:, PELVIS if is_present[PELVIS] else CHEST], axis=0, prepend=np.nan)
    speeds = np.minimum(np.nan_to_num(compute_lengths(np.cross(velocities, pose_axes))), 0.1)
    weights = (speeds + 0.002) / lean_stds**3
    mean_axis = np.average(pose_axes, 0, weights)
    angular_variance = 2 * max(1 - compute_lengths(mean_axis), 0)
    axis_std = np.sqrt(np.average(lean_stds**2, 0, weights) + angular_variance)
    return normalize_vectors(mean_axis), float(axis_std)


def _fit_floor_normal(prior: Direction, prior_std: float, supports: Points) -> Direction:
    """Returns the normal of a plane through each frame's lowest support, under a Gaussian prior.

    The result is rounded to a coordinate axis unless it differs significantly.
    """
    contacts = supports[np.arange(len(supports)), (supports @ prior).argmin(1)]
    contacts = contacts - contacts.mean(0)
    covariance = contacts.T @ contacts / len(contacts)
    prior_precision = np.eye(3) / prior_std**2
    precision = prior_precision + covariance / _CONTACT_HEIGHT_STD**2
    up = normalize_vectors(np.linalg.solve(precision, prior))
    # The second fit adds the residuals of the first to the variance of the contacts.
    height_variance = _CONTACT_HEIGHT_STD**2 + 4 * up @ covariance @ up
    precision = prior_precision + covariance / height_variance
    up = normalize_vectors(np.linalg.solve(precision, prior))
    if not compute_lengths(up - prior) < _SIGNIFICANCE * prior_std:  # stairs, or a ladder
        up = prior
        precision = prior_precision
    axis = AXES[(AXES @ up).argmax()]
    return axis if (axis - up) @ precision @ (axis - up) < _SIGNIFICANCE**2 else up


def _compute_support_costs(
    points: Points, directions: Float[np.ndarray, "direction 3"], has_floor: bool
) -> Float[np.ndarray, "3 direction"]:
    """Returns three costs for each candidate up direction.

    They are the body's gap to the floor, the horizontal offset of its centroid from its contacts,
    and the slip of its slowest contact.
    """
    heights = directions @ points.swapaxes(1, 2)  # (frame, direction, point)
    min_heights = heights.min(2)
    gaps = np.minimum(abs(min_heights - np.median(min_heights, axis=0)), 1)
    relative_heights = (heights - min_heights[..., None]) / _CONTACT_HEIGHT_SCALE
    contact_weights = np.exp(-relative_heights)
    contact_weights /= contact_weights.sum(2, keepdims=True)
    centroid_offsets = points.mean(1, keepdims=True) - contact_weights @ points
    overhangs = compute_lengths(np.cross(centroid_offsets, directions))
    if not has_floor:  # the fixed root would count as a contact that never slips
        slip_costs = np.full(len(directions), _TYPICAL_SLIP_COST)
        return np.stack([np.zeros(len(directions)), overhangs.mean(0), slip_costs])
    speeds = compute_lengths(np.diff(points, axis=0, prepend=points[:1]))
    slips = (speeds[:, None] / (speeds.mean() + 1e-12) + relative_heights).min(2).mean(0)
    return np.stack([gaps.mean(0), overhangs.mean(0), _SLIP_WEIGHT * slips])
