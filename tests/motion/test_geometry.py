import json

import jax
import numpy as np
import pytest
import scipy.fft
from scipy.spatial.transform import Rotation

from hmp_jax import Skeleton, UserError
from hmp_jax.motion import geometry
from hmp_jax.motion.dct import make_dct_matrix
from hmp_jax.motion.euler_angles import compute_euler_angles
from hmp_jax.motion.kinematics import convert_expmap_to_positions
from hmp_jax.motion.layouts import LAYOUTS, get_layout_skeleton
from hmp_jax.motion.resampling import (
    change_frame_rate,
    fill_gaps,
    make_cubic_matrix,
    resample_positions,
)
from hmp_jax.motion.rig import Rig
from hmp_jax.motion.skeleton import load_benchmark_offsets, load_benchmark_skeleton

rng = np.random.default_rng(0)


@pytest.mark.parametrize("dataset", ["h36m", "cmu"])
def test_kinematics_match_the_reference_rows(real_data, dataset):
    golden = json.loads((real_data / "reference/golden.json").read_text())["fk"][dataset]
    parents = load_benchmark_skeleton(dataset).parents
    positions = convert_expmap_to_positions(
        np.array([golden["row"]]), parents, load_benchmark_offsets(dataset)
    )
    np.testing.assert_allclose(positions[0], golden["positions"], atol=0.01)


def test_kinematics_follow_the_row_vector_convention():
    parents = load_benchmark_skeleton("cmu").parents
    offsets = load_benchmark_offsets("cmu")
    row = rng.normal(0, 0.5, 117)
    rotations = [np.eye(3)]
    expected = [np.zeros(3)]
    for joint in range(1, 38):
        rotation_vector = row[3 + 3 * joint : 6 + 3 * joint]
        angle = np.linalg.norm(rotation_vector)
        x, y, z = rotation_vector / angle
        skew = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
        local = np.eye(3) + np.sin(angle) * skew + (1 - np.cos(angle)) * skew @ skew
        rotations.append(local @ rotations[parents[joint]])
        expected.append(offsets[joint] @ rotations[parents[joint]] + expected[parents[joint]])
    np.testing.assert_allclose(
        convert_expmap_to_positions(row[None], parents, offsets)[0], expected, atol=1e-3
    )


@pytest.mark.parametrize(
    ("dataset", "modelled_count", "metric_weights", "leg_joint_count"),
    [
        ("h36m", 22, {13: 3, 19: 2, 22: 2, 27: 2, 30: 2}, 8),
        ("cmu", 25, {15: 4, 23: 3, 32: 3}, 8),
        ("3dpw", 23, {}, 8),
    ],
)
def test_benchmark_skeleton_joint_counts_and_weights(
    dataset, modelled_count, metric_weights, leg_joint_count
):
    skeleton = load_benchmark_skeleton(dataset)
    assert len(skeleton.modelled) == modelled_count
    assert skeleton.metric_weights.tolist() == [
        metric_weights.get(joint, 1) for joint in skeleton.modelled
    ]
    assert skeleton.reduced.is_symmetric
    assert skeleton.reduced.legs.sum() == leg_joint_count


@pytest.mark.parametrize("layout", LAYOUTS)
def test_reflection_is_an_involution(layout):
    skeleton = get_layout_skeleton(layout)
    pose = rng.normal(size=(len(skeleton), 3)).astype("f")
    reflected = geometry.reflect_poses(pose, skeleton)
    assert skeleton.is_symmetric
    assert not np.allclose(reflected, pose)
    np.testing.assert_array_equal(geometry.reflect_poses(reflected, skeleton), pose)


def test_parent_cycle_is_rejected():
    with pytest.raises(UserError, match="cycle above joint 'a'"):
        Skeleton(("a", "b"), (1, 0))


def test_dct_matches_scipy():
    signal = rng.normal(size=35)
    np.testing.assert_allclose(
        make_dct_matrix(35, 20) @ signal, scipy.fft.dct(signal, norm="ortho")[:20], atol=1e-5
    )


def test_rotations_match_scipy():
    points, rotation_vectors = rng.normal(size=(2, 50, 3))
    rotation_vectors[0] = 0
    expected = Rotation.from_rotvec(rotation_vectors).apply(points)
    np.testing.assert_allclose(
        geometry.rotate_vectors(points, rotation_vectors), expected, atol=1e-5
    )
    for axis in range(3):
        expected = Rotation.from_rotvec(0.7 * np.eye(3)[axis]).apply(points)
        np.testing.assert_allclose(
            geometry.rotate_about_axis(points, 0.7, axis), expected, atol=1e-5
        )


def test_length_has_zero_gradient_at_zero_and_propagates_nan():
    assert jax.grad(geometry.length)(np.zeros(3)).tolist() == [0, 0, 0]
    assert np.isnan(geometry.length(np.full(3, np.nan)))


def test_resampling_is_exact_on_cubics_at_non_uniform_times():
    times = np.sort(rng.random(12))
    new_times = rng.random(30)
    coefficients = rng.normal(size=(4, 2, 3))

    def evaluate_cubic(t):
        return np.einsum("tk,kjc->tjc", np.vander(t, 4), coefficients)

    np.testing.assert_allclose(
        resample_positions(evaluate_cubic(times), times, new_times),
        evaluate_cubic(new_times),
        atol=1e-6,
    )
    matrix_result = np.tensordot(make_cubic_matrix(times, new_times), evaluate_cubic(times), 1)
    np.testing.assert_allclose(matrix_result, evaluate_cubic(new_times), atol=1e-6)
    frames = rng.normal(size=(9, 2, 3))
    np.testing.assert_allclose(change_frame_rate(frames, 60, 30), frames[::2], atol=1e-9)


@pytest.mark.parametrize("as_array", [np.asarray, jax.numpy.asarray])
def test_gaps_in_linear_motion_are_filled_exactly(as_array):
    times = np.sort(rng.random(10))
    line = rng.normal(size=(20, 3)) + times[:, None, None] * rng.normal(size=(20, 3))
    is_missing = rng.random((10, 20)) < 0.4
    is_missing[[2, 6]] = False
    is_missing[:, 0] = True
    is_missing[:, 1] = np.arange(10) != 4
    filled = np.asarray(fill_gaps(as_array(np.where(is_missing[..., None], np.nan, line)), times))
    assert np.isnan(filled[:, 0]).all()
    np.testing.assert_allclose(filled[:, 1], np.tile(line[4, 1], (10, 1)), atol=1e-6)
    np.testing.assert_allclose(filled[:, 2:], line[:, 2:], atol=1e-3)


@pytest.mark.parametrize("order", ["XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX"])
def test_euler_angles_round_trip_through_scipy_including_gimbal_lock(order):
    angles = np.random.default_rng(0).uniform(-180, 180, (60, 3))
    angles[:10, 1] = 90
    angles[10:20, 1] = -90
    expected = Rotation.from_euler(order, angles, degrees=True).as_matrix()
    actual = Rotation.from_euler(
        order, compute_euler_angles(expected, order), degrees=True
    ).as_matrix()
    np.testing.assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize("order", ["XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX"])
def test_rig_rotation_channels_match_scipy(order):
    channels = tuple(f"{axis}rotation" for axis in order.lower())
    rig = Rig(Skeleton.make_numbered(1), np.zeros((1, 3)), (channels,))
    angles = np.random.default_rng(0).uniform(-180, 180, (20, 3))
    expected = Rotation.from_euler(order, angles, degrees=True).as_matrix()
    np.testing.assert_allclose(rig.compute_local_pose(angles)[1][:, 0], expected, atol=1e-12)
