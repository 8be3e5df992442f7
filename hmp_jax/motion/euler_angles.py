"""Conversion of rotation matrices to intrinsic Euler angles, in degrees.

SciPy's `Rotation.as_euler` is no faster per call, and importing it adds about 0.4 s to the start-up
of `predict`. So SciPy is imported only near gimbal lock, and the tests compare with it.
"""

import numpy as np
from jaxtyping import Float

RotationSequence = Float[np.ndarray, "frame 3 3"]
Angles = Float[np.ndarray, "frame 3"]
# A middle angle whose cosine is below this is near gimbal lock. There, the outer angles may
# counter-rotate by at most `_MAX_SPIN_DEGREES` per frame. A lower limit gives smoother channels and
# less exact rotations.
_GIMBAL_LOCK_COSINE = 0.3
_MAX_SPIN_DEGREES = 15.0


def compute_euler_angles(rotations: RotationSequence, order: str) -> Angles:
    """Returns the angles about three different axes, in an `order` such as "ZXY"."""
    i, j, k = map("XYZ".index, order)
    first = np.arctan2(-rotations[:, j, k], rotations[:, k, k])
    middle = np.arctan2(rotations[:, i, k], np.hypot(rotations[:, i, i], rotations[:, i, j]))
    # Undoing the first rotation before reading the last angle stays exact in gimbal lock.
    row = np.cos(first)[:, None] * rotations[:, j] + np.sin(first)[:, None] * rotations[:, k]
    last = np.arctan2(row[:, i], row[:, j])
    return np.degrees(np.column_stack([first, middle, last])) * _get_parity(order)


def compute_continuous_angles(
    rotations: RotationSequence, order: str, previous_angles: Float[np.ndarray, " 3"]
) -> tuple[Angles, RotationSequence]:
    """Returns Euler angles that continue `previous_angles` without jumps, and their rotations.

    The returned rotations differ from `rotations` only near gimbal lock.
    """
    angles = compute_euler_angles(rotations, order)
    middle_cosines = np.cos(np.radians([previous_angles[1], *angles[:, 1]]))
    is_near_lock = abs(middle_cosines) < _GIMBAL_LOCK_COSINE
    if not is_near_lock.any():  # all frames are then on the solution branch of `previous_angles`
        if middle_cosines[0] < 0:
            angles = angles * [1, -1, 1] + 180
        steps = angles - np.vstack([previous_angles, angles[:-1]])
        return angles - 360 * np.round(steps / 360).cumsum(0), rotations
    from scipy.spatial.transform import Rotation  # slow to import

    for frame, (first, middle, last) in enumerate(angles):
        solutions = np.array([[first, middle, last], [first + 180, 180 - middle, last + 180]])
        solutions += 360 * np.round((previous_angles - solutions) / 360)
        nearest = solutions[np.abs(solutions - previous_angles).sum(1).argmin()]
        if is_near_lock[frame + 1]:
            # Changing the angles in this direction has almost no effect on the rotation.
            null_direction = np.array([1, 0, -np.sign(middle) * _get_parity(order)])
            spin = (nearest - previous_angles) @ null_direction / 2
            excess_spin = spin - np.clip(spin, -_MAX_SPIN_DEGREES, _MAX_SPIN_DEGREES)
            nearest -= null_direction * excess_spin
        angles[frame] = nearest
        previous_angles = nearest
    return angles, Rotation.from_euler(order, angles, degrees=True).as_matrix()


def _get_parity(order: str) -> int:
    """Returns 1 if `order` is an even permutation of the axes, and -1 if it is an odd one."""
    return 1 if order in ("XYZ", "YZX", "ZXY") else -1
