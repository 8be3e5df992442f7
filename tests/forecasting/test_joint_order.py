"""A wrong joint order is rejected in every entry point, and unusual real bodies are not."""

import jax
import numpy as np
import pytest
from builders import make_humanoid_bvh

from hmp_jax import Clip, UserError
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.retargeting.humanoid import (
    ELBOWS,
    HUMANOID,
    KNEES,
    PARENTS,
    WRISTS,
    get_substitute_joint_indices,
)
from hmp_jax.retargeting.layout_detection import make_retargeting
from hmp_jax.retargeting.proportions import get_layout_rig, require_plausible_layout

CLIP = read_bvh("a.bvh", make_humanoid_bvh(30, fps=30).encode())
H36M_NAMES = (
    "Hips RightUpLeg RightLeg RightFoot LeftUpLeg LeftLeg LeftFoot Spine Chest Neck Head "
    "LeftArm LeftForeArm LeftHand RightArm RightForeArm RightHand"
)
H36M_POSES = 10 * CLIP.positions[:, [CLIP.joint_names.index(name) for name in H36M_NAMES.split()]]
BODY = 10 * make_retargeting(CLIP).extract_body(CLIP.positions)


def scale_bones(joints, factor):
    bones = BODY - BODY[:, PARENTS]
    bones[:, 0] = BODY[:, 0]
    bones[:, joints] *= factor
    return HUMANOID.ancestry @ bones


def test_forecast_and_stream_reject_h36m_order_declared_as_coco(bundled):
    with pytest.raises(UserError, match="fits layout h36m17"):
        bundled.forecast(Clip.from_layout(H36M_POSES, "coco17", 30))
    stream = bundled.stream("coco17")
    with pytest.raises(UserError, match="fits layout h36m17"):
        for index, pose in enumerate(H36M_POSES):
            assert stream.push(index / 30, pose) is None


def test_array_call_rejects_h36m_order_except_under_tracing(bundled):
    with pytest.raises(UserError, match="fits layout h36m17.*joint_names: pelvis, chest"):
        bundled(H36M_POSES)
    assert jax.eval_shape(bundled, H36M_POSES.astype("f")).shape == (30, 17, 3)


def test_unknown_joint_order_is_rejected():
    with pytest.raises(UserError, match="joint order does not fit"):
        require_plausible_layout(BODY[:, np.random.default_rng(0).permutation(17)])


@pytest.mark.parametrize(
    "poses",
    [
        scale_bones(ELBOWS + WRISTS, 2.5),
        scale_bones(WRISTS[:1], 0.4),
        BODY[:, get_substitute_joint_indices(KNEES)],
        BODY[:, get_substitute_joint_indices(ELBOWS[:1])],
        BODY + np.random.default_rng(0).normal(0, 50, BODY.shape),
        np.zeros_like(BODY),
    ],
    ids=["long arms", "short forearm", "no legs", "one arm", "50 mm noise", "zeros"],
)
def test_unusual_bodies_are_accepted(poses):
    require_plausible_layout(poses)


def test_every_window_of_a_video_tracker_is_classified_correctly(real_data):
    positions = np.load(real_data / "data/rigs/video2bvh_3d_pose_17j.npy")
    for window in np.split(positions, 90):
        require_plausible_layout(window, get_layout_rig("h36m17", 17))
        for rig in (get_layout_rig("coco17", 17), None):
            with pytest.raises(UserError, match="joint order does not fit"):
                require_plausible_layout(window, rig)
