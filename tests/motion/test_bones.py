import jax
import numpy as np
import pytest
from builders import make_random_motion

from hmp_jax.motion.bones import measure_bone_lengths, set_bone_lengths
from hmp_jax.motion.dct import make_dct_matrix
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.retargeting.humanoid import HUMANOID, get_substitute_joint_indices


def compute_bone_vectors(poses, skeleton):
    parents, children = skeleton.bones.T
    return poses[..., children, :] - poses[..., parents, :]


@pytest.mark.parametrize("seed", range(4))
def test_set_bone_lengths_preserves_roots_and_directions(seed):
    rng = np.random.default_rng(seed)
    order = rng.permutation(9)  # so that children may come before their parents
    parents = np.full(9, -1)
    parents[order[2:]] = [order[rng.integers(index)] for index in range(2, 9)]
    skeleton = Skeleton(tuple("abcdefghi"), tuple(parents.tolist()))
    poses = make_random_motion(5, 9, seed=seed)
    lengths = rng.uniform(10, 300, 9).astype("f")
    rescaled = set_bone_lengths(poses, lengths, skeleton)
    bones = compute_bone_vectors(poses, skeleton)
    expected = bones / np.linalg.norm(bones, axis=-1, keepdims=True) * lengths[parents >= 0, None]
    np.testing.assert_allclose(compute_bone_vectors(rescaled, skeleton), expected, atol=1e-2)
    np.testing.assert_array_equal(rescaled[:, parents < 0], poses[:, parents < 0])
    compiled = jax.jit(lambda poses: set_bone_lengths(poses, lengths, skeleton))(poses)
    np.testing.assert_allclose(compiled, rescaled, atol=1e-2)


def test_bone_length_follows_trend_and_averages_noise():
    skeleton = Skeleton(("a", "b"), (-1, 0))
    poses = np.zeros((400, 30, 2, 3))
    poses[..., 1, 0] = np.linspace(300, 400, 30)
    assert measure_bone_lengths(poses, skeleton)[:, 1] == pytest.approx(400)
    poses[..., 1, 0] = 400 + np.random.default_rng(0).normal(0, 20, (400, 30))
    assert measure_bone_lengths(poses, skeleton)[:, 1].std() < 7


def test_absent_joints_are_substituted_by_nearest_present_ancestor():
    def get_substitutes(*absent):
        indices = get_substitute_joint_indices([HUMANOID.names.index(name) for name in absent])
        return {
            HUMANOID.names[joint]: HUMANOID.names[index]
            for joint, index in enumerate(indices)
            if joint != index
        }

    assert get_substitutes("left_knee") == dict.fromkeys(
        ["left_knee", "left_ankle", "left_toe"], "left_hip"
    )
    assert set(get_substitutes("pelvis", "left_hip", "right_hip").values()) == {"chest"}
    assert get_substitutes("chest")["right_wrist"] == "pelvis"
    assert not get_substitutes()


def test_warped_dct_has_higher_resolution_early_and_lower_late():
    unwarped, warped = (abs(np.diff(make_dct_matrix(30, 12, warp))).max(0) for warp in (0, 1))
    assert warped[:5].mean() > 1.5 * unwarped[:5].mean()
    assert warped[-3:].max() < unwarped[-3:].min()
