import numpy as np
import pytest
from builders import make_rest_pose

from hmp_jax.forecasting.ground_contact import GroundContact, _lock_feet
from hmp_jax.retargeting.humanoid import HUMANOID, KNEES, get_substitute_joint_indices

FRAME_INDICES = np.arange(30)[:, None, None]
PAST = (830 * make_rest_pose() + np.sin(FRAME_INDICES / 3) * [0, 10, 0])[None].astype("f")


def compute_floor_correction(past):
    """Returns the correction of a forecast that lowers the last pose by a metre."""
    lowered = past[:, -1:] - np.float32([0, 1000, 0])
    return np.asarray(
        GroundContact.from_past(past, HUMANOID).apply_constraints(lowered, HUMANOID) - lowered
    )[0, 0]


def test_all_joints_are_raised_to_the_lowest_observed_height():
    expected = 1000 - (PAST[0, -1, :, 1].min() - PAST[..., 1].min()) - 10
    np.testing.assert_allclose(compute_floor_correction(PAST), [[0, expected, 0]] * 17, atol=0.1)


@pytest.mark.parametrize(
    "past",
    [PAST - PAST[:, :, :1], PAST[:, :, get_substitute_joint_indices(KNEES)]],
    ids=["hip-centred", "without legs"],
)
def test_hip_centred_or_legless_motion_has_no_floor(past):
    assert abs(compute_floor_correction(past.astype("f"))).max() < 0.1


def test_floor_is_extrapolated_for_stairs_but_not_for_a_fall():
    def compute_floor_depth(drop):
        past = (PAST[:, :1] - drop * [0, 1, 0]).astype("f")
        return past[..., 1].min() - GroundContact.from_past(past, HUMANOID).floor_height[0]

    assert (
        compute_floor_depth(150 * (FRAME_INDICES // 10)),
        compute_floor_depth(15 * FRAME_INDICES),
    ) == pytest.approx((610, 10))


def test_skating_foot_is_locked_and_swinging_foot_is_not():
    future = np.repeat(PAST[:, -1:], 30, 1)
    future[:, :, [5, 6], 2] += FRAME_INDICES[..., 0]  # the left foot, at 1 mm a frame
    future[:, :, [12, 13], 2] += 30 * FRAME_INDICES[..., 0]
    displacement = np.asarray(_lock_feet(future, HUMANOID, 1.0))[0, -1] - PAST[0, -1]
    np.testing.assert_allclose(displacement[[0, 5, 6, 12, 13], 2], [0, 0, 0, 870, 870], atol=1)
