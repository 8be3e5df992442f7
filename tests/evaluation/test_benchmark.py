import dataclasses
import json

import numpy as np
import pytest
import scipy.linalg
from builders import make_random_motion, write_3dpw

from hmp_jax import UserError, evaluate, get_config, load_data, train_and_evaluate
from hmp_jax.data.dataset import Description, MotionData, Recording
from hmp_jax.evaluation.benchmark import Benchmark
from hmp_jax.evaluation.metrics import compute_frechet_distance
from hmp_jax.evaluation.protocol import EvaluationSettings, list_horizons, select_window_starts
from hmp_jax.evaluation.verification import verify_dataset_copy
from hmp_jax.motion.skeleton import load_benchmark_skeleton

H36M = Description("h36m", load_benchmark_skeleton("h36m"), 25.0)


def forecast_constant_velocity(past):
    return past[:, -1:] + (past[:, -1:] - past[:, -2:-1]) * np.arange(1, 26)[:, None, None]


def compute_jerk(x):
    third_difference = x[:, 3:] - 3 * x[:, 2:-1] + 3 * x[:, 1:-2] - x[:, :-3]
    return 25**3 * np.linalg.norm(third_difference, axis=-1) / 1000


def compute_bone_lengths(poses):
    return np.linalg.norm(poses[:, :, 1:] - poses[:, :, H36M.skeleton.parents[1:]], axis=-1)


@pytest.mark.parametrize("batch_size", [7, 128])
def test_metrics_match_reference_implementation(batch_size):
    recordings = [
        Recording(str(length), make_random_motion(length, 32, seed=length), action)
        for action, length in [("a", 50), ("b", 41), ("a", 36), ("b", 20)]
    ]
    settings = EvaluationSettings("test", batch_size=batch_size)
    benchmark = Benchmark(MotionData(H36M, {"test": recordings}), settings, 10, 25)
    scores, window_errors = benchmark.score(forecast_constant_velocity)
    assert window_errors.shape == (25, 25)
    assert scores["windows"] == {"a": 18, "b": 7}

    expected = []
    for action in "ab":
        windows = np.array(
            [
                recording.positions[start : start + 35]
                for recording in recordings
                if recording.action == action
                for start in range(len(recording.positions) - 34)
            ],
            float,
        )
        predicted = forecast_constant_velocity(windows[:, :10])
        target = windows[:, 10:]
        predicted[:, :, [0, 1, 6, 11]] = windows[:, 9:10, [0, 1, 6, 11]]
        predicted[:, :, [16, 20, 23, 24, 28, 31]] = predicted[:, :, [13, 19, 22, 13, 27, 30]]
        errors = np.linalg.norm(predicted - target, axis=-1)
        np.testing.assert_allclose(scores["mpjpe"][action], errors.mean((0, 2)), 1e-5)
        np.testing.assert_allclose(
            scores["mpjpe_modelled"][action], errors[..., H36M.skeleton.modelled].mean((0, 2)), 1e-5
        )
        assert scores["mpjpe_running_mean"][action][9] == pytest.approx(errors[:, :10].mean(), 1e-5)
        bone_drift = np.abs(compute_bone_lengths(predicted) - compute_bone_lengths(target))
        np.testing.assert_allclose(scores["bone_drift"][action], bone_drift.mean((0, 2)), 1e-4)
        assert scores["examples"][action]["worst"] == errors.mean((1, 2)).argmax()
        expected.append(
            [
                errors[:, 24].mean(),
                compute_jerk(target)[:, 10:].mean(),
                compute_jerk(predicted - target)[:, 20:].mean(),
            ]
        )
    jitter = scores["jitter"]
    actual = (
        scores["mpjpe"]["average"][24],
        jitter["positions"]["truth"][1],
        jitter["errors"]["forecast"][2],
    )
    np.testing.assert_allclose(actual, np.mean(expected, 0), 1e-4)
    assert jitter["positions"]["zero_velocity"] == [0, 0, 0]


@pytest.mark.parametrize("past", [10, 50])
def test_seeded_windows_match_published_indices(past):
    recordings = [
        Recording(str(length), np.zeros((length, 1, 3)), "walking") for length in (1500, 1261)
    ]
    starts_8 = np.array(select_window_starts(recordings, H36M, "8", past, 25, "test"))
    starts_256 = np.array(select_window_starts(recordings, H36M, "256", past, 25, "test"))
    assert (starts_8 + past).tolist() == [[1137, 1195, 710, 251], [1005, 382, 354, 104]]
    assert starts_256.shape == (2, 128)
    assert (starts_256[:, :4] == starts_8).all()
    cmu = dataclasses.replace(H36M, name="cmu")
    (cmu_starts,) = select_window_starts(recordings[:1], cmu, "8", past, 25, "test")
    sampled_indices = np.random.RandomState(1234567890).randint(0, 1500 - 75, 8)
    assert (cmu_starts == sampled_indices + 50 - past).all()
    with pytest.raises(UserError, match="reach outside"):
        select_window_starts(recordings, H36M, "256", 100, 25, "test")


def test_benchmark_is_rebuilt_from_its_stored_protocol():
    recordings = [Recording(name, make_random_motion(70, 32, seed=ord(name))) for name in "ab"]
    data = MotionData(H36M, {"validation": recordings})
    settings = EvaluationSettings("validation", "dlow", samples=3, noise=2.0, gaps=0.1)
    original = Benchmark(data, settings, 10, 25, holdout=2, padding_frames=4)
    rebuilt = Benchmark.from_protocol(data, json.loads(json.dumps(original.protocol)))
    assert rebuilt.protocol == original.protocol
    assert len(rebuilt) == 4
    window = rebuilt.get_window(3)
    assert (window.recording_name, window.start_index) == ("b", 25)
    np.testing.assert_array_equal(window.poses, recordings[1].positions[21:56])


def test_horizons_use_the_real_frame_rate(tmp_path):
    write_3dpw(tmp_path / "data", {"train": 1, "validation": 1, "test": 2})
    overrides = {"data.source": tmp_path / "data", "data.allow_partial": True}
    results = train_and_evaluate(get_config("zero_velocity:3dpw", overrides), tmp_path / "run")
    frames = {horizon["label_ms"]: horizon["frame"] for horizon in results["protocol"]["horizons"]}
    assert frames == {100: 3, 200: 6, 400: 12, 600: 18, 800: 24, 1000: 30}
    assert results["protocol"]["partial"]
    assert results["windows"] == {"all": 33}
    cmu = dataclasses.replace(H36M, fps=60.0, label_fps=25.0, horizons_ms=(80, 400, 1000))
    horizons = [tuple(horizon.values()) for horizon in list_horizons(cmu, 12)]
    assert horizons == [(2, 80, 33), (10, 400, 167), (12, 480, 200)]


def test_zero_velocity_on_real_cmu_matches_reference(real_data, tmp_path, cli):
    overrides = {"data.source": real_data / "data/cmu_mocap", "data.allow_partial": True}
    config = get_config("zero_velocity:cmu", overrides)
    results = train_and_evaluate(config, tmp_path)
    golden = json.loads((real_data / "reference/golden.json").read_text())["zero_velocity"]["cmu"]
    for action, expected in golden.items():
        assert results["windows"][action] == expected["windows_all"]
        for metric, key in (("mpjpe", "all"), ("mpjpe_modelled", "all_25joints")):
            np.testing.assert_allclose(
                np.take(results[metric][action], [1, 3, 7, 9, 13, 24]), expected[key], atol=0.02
            )
    complete_actions = ["basketball", "jumping", "running", "soccer", "walking"]
    assert results["protocol"]["averaged_actions"] == complete_actions
    table = cli("compare", tmp_path)
    assert "Partial" in table
    assert "SAGGB" not in table  # it published only its 8-action average
    assert all(value in table for value in ("10.69", "12.67", "83.96"))  # PGBIG and Traj-GCN

    seeded_results = evaluate(tmp_path, tmp_path / "8.json", {"eval.windows": 8})
    assert set(seeded_results["windows"].values()) == {8}
    assert json.loads((tmp_path / "results.json").read_text())["protocol"]["windows"] == "all"

    data = load_data(config)
    assert "walking" in verify_dataset_copy(data)
    walking = next(recording for recording in data.splits["test"] if recording.action == "walking")
    scaled = dataclasses.replace(walking, positions=walking.positions * 1.001)
    with pytest.raises(UserError, match="differ from the originals in walking"):
        verify_dataset_copy(dataclasses.replace(data, splits={"test": [scaled]}))


def test_frechet_distance_matches_matrix_square_root_formula():
    random = np.random.default_rng(0)
    first = random.normal(size=(200, 5))
    second = random.normal(1, 2, (300, 5)) @ random.normal(size=(5, 5))
    first_covariance = np.cov(first.T)
    second_covariance = np.cov(second.T)
    square_root = scipy.linalg.sqrtm(first_covariance @ second_covariance).real
    expected = ((first.mean(0) - second.mean(0)) ** 2).sum()
    expected += np.trace(first_covariance + second_covariance - 2 * square_root)
    assert compute_frechet_distance(first, second) == pytest.approx(expected)


def test_seeded_windows_skip_incomplete_actions():
    def score_recordings(description, recordings):
        data = MotionData(description, {"test": recordings})
        benchmark = Benchmark(data, EvaluationSettings("test", "256"), 10, 25)
        return benchmark.score(forecast_constant_velocity)[0]

    actions = ("walking", "walking", "eating")
    recordings = [
        Recording(str(index), make_random_motion(200, 32, seed=index), action)
        for index, action in enumerate(actions)
    ]
    partial_description = dataclasses.replace(
        H36M, actions=actions[1:], missing=("S5/eating_2.txt",), incomplete_actions=("eating",)
    )
    expected = score_recordings(H36M, recordings[:2])
    actual = score_recordings(partial_description, recordings)
    assert actual["mpjpe"] == expected["mpjpe"]
    assert actual["windows"] == {"walking": 256}
    assert actual["protocol"]["unscored_actions"] == ["eating"]


def test_noise_and_gaps_corrupt_input_without_leaking_future_frames():
    def get_inputs(positions, **settings):
        data = MotionData(H36M, {"test": [Recording("a", positions)]})
        benchmark = Benchmark(data, EvaluationSettings("test", **settings), 10, 25)
        return benchmark.get_observed_poses(np.arange(60))

    positions = make_random_motion(100, 32)
    joints = H36M.skeleton.modelled
    clean = get_inputs(positions)
    assert (get_inputs(positions, noise=7.0) - clean)[:, :, joints].std() == pytest.approx(7, 0.05)
    interpolated = get_inputs(positions, gaps=0.3)
    assert (interpolated != clean).any(-1)[:, :, joints].mean() == pytest.approx(0.3, abs=0.04)
    positions[40:] += 1000
    np.testing.assert_array_equal(get_inputs(positions, gaps=0.3)[:31], interpolated[:31])
