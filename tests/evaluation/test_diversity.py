import itertools
import json
import os

import cdflib.cdfwrite
import h5py
import jax
import numpy as np
import pytest
from builders import make_random_motion
from numpy.linalg import norm

import hmp_jax
from hmp_jax import MotionData, UserError, dataset_builder, get_config
from hmp_jax.runs.run_directory import read_results

# By subject and recording name.
FRAME_COUNTS = {
    "S1": {"TakingPhoto 1": 130, "WalkingDog": 131},
    "S11": {"Directions": 132, "Directions 1": 151, "Walking": 175},
}


def compute_reference_metrics(last_poses, targets, samples):
    """Shapes are (window, c), (window, frame, c) and (window, sample, frame, c), in metres."""
    rows = []
    for last_pose, target, window_samples in zip(last_poses, targets, samples, strict=True):
        multimodal_targets = targets[norm(last_poses - last_pose, axis=1) < 0.5]
        multimodal_errors = [norm(window_samples - other, axis=-1) for other in multimodal_targets]
        errors = norm(window_samples - target, axis=-1)
        pairs = list(itertools.combinations(window_samples, 2))
        rows.append(
            {
                "apd": np.mean([norm(a - b) for a, b in pairs]),
                "ade": errors.mean(1).min(),
                "fde": errors[:, -1].min(),
                "mmade": np.mean([error.mean(1).min() for error in multimodal_errors]),
                "mmfde": np.mean([error[:, -1].min() for error in multimodal_errors]),
                "energy": errors.mean() - np.mean([norm(a - b, axis=-1) for a, b in pairs]) / 2,
            }
        )
    return {name: np.mean([row[name] for row in rows]) for name in rows[0]}


def compute_speeds(futures):
    return norm(np.diff(futures, axis=-3), axis=-1).mean(-1)


@pytest.mark.parametrize("input_type", ["array", "file", "function"])
def test_diversity_metrics_match_reference_implementation(tmp_path, input_type):
    recordings = [3 * make_random_motion(length, 4, seed=length) for length in (415, 340, 99)]
    skeleton = hmp_jax.Skeleton(tuple("abcd"), (-1, 0, 1, 2))
    data = MotionData.from_arrays(
        train=recordings[2:], test=recordings[:2], fps=25, skeleton=skeleton
    )
    overrides = {"data.future": 5, "eval.windows": "dlow", "eval.samples": 6, "eval.batch_size": 7}
    config = get_config("saggb", overrides)
    # In both recordings a further window would end on the last frame, which DLow excludes.
    windows = np.array(
        [
            positions[start : start + 15]
            for positions in recordings[:2]
            for start in range(0, len(positions) - 39, 25)
        ]
    )
    past, target = np.split(windows, [10], axis=1)
    samples = past[:, None, -1:] + make_random_motion(len(past), 6, 5, 4, seed=1) / 3
    np.savez_compressed(tmp_path / "a.npz", future=samples)
    batches = iter(np.split(samples, range(7, len(past), 7)))
    inputs = {"array": samples, "file": tmp_path / "a.npz", "function": lambda _: next(batches)}
    actual = hmp_jax.score(inputs[input_type], config, data=data)["diverse"]

    flattened = (
        poses.reshape(*poses.shape[:-2], -1).astype(float) / 1000
        for poses in (past[:, -1], target, samples)
    )
    expected = compute_reference_metrics(*flattened)
    speed_errors = np.abs(compute_speeds(samples).mean((0, 1)) - compute_speeds(target).mean())
    expected["cmd"] = sum((5 - t) * speed_errors[t - 1] / 1000 for t in range(1, 5))
    bone_lengths, target_lengths = (
        norm(np.diff(poses, axis=-2), axis=-1) for poses in (samples, target[:, None])
    )
    expected["bone_drift"] = np.abs(bone_lengths - target_lengths).mean()
    assert actual == pytest.approx(expected, 1e-4)
    assert actual["mmade"] > 1.1 * actual["ade"]
    with pytest.raises(UserError, match=r"they have 5 samples \(eval.samples\)"):
        hmp_jax.score(samples[:, :5], config, data=data)


def make_positions(frame_count):
    return make_random_motion(frame_count, 32, seed=frame_count).astype(float)


def write_cdf(root):
    spec = {"Variable": "Pose", "Data_Type": 22, "Num_Elements": 1, "Rec_Vary": True}
    for subject, frame_counts in FRAME_COUNTS.items():
        # The reader must ignore the camera-space files, which here have other lengths.
        for directory_name, extra_frames in (("D3_Positions", 0), ("D3_Positions_mono", 5)):
            directory = root / subject / "MyPoseFeatures" / directory_name
            directory.mkdir(parents=True)
            for name, frame_count in frame_counts.items():
                values = make_positions(frame_count + extra_frames).reshape(1, -1, 96)
                path = directory / f"{name}.cdf"
                with cdflib.cdfwrite.CDF(path, {"Majority": "row_major"}) as file:
                    file.write_var(spec | {"Dim_Sizes": list(values.shape[1:])}, var_data=values)


def write_hdf5(root):
    for subject, frame_counts in FRAME_COUNTS.items():
        directory = root / subject / "MyPoses/3D_positions"
        directory.mkdir(parents=True)
        for name, frame_count in frame_counts.items():
            with h5py.File(directory / f"{name}.h5", "w") as file:
                file["3D_positions"] = make_positions(frame_count).reshape(-1, 96).T


def write_videopose3d(root, frame_counts=FRAME_COUNTS, extra_subjects=None):
    subjects = {
        subject: {name: make_positions(count).astype("f") / 1000 for name, count in counts.items()}
        for subject, counts in frame_counts.items()
    }
    np.savez_compressed(root / "data_3d_h36m.npz", positions_3d=subjects | (extra_subjects or {}))


@pytest.mark.parametrize("write_dataset", [write_cdf, write_hdf5, write_videopose3d])
def test_h36m_position_formats_load_identically(tmp_path, write_dataset):
    write_dataset(tmp_path)
    with pytest.raises(UserError, match=r"lacks 205 .*S1/Photo \(take 2 of 2\)"):
        dataset_builder("h36m_positions", source=tmp_path).load()
    data = dataset_builder("h36m_positions", source=tmp_path, allow_partial=True).load()
    names = {
        split: [recording.name for recording in recordings]
        for split, recordings in data.splits.items()
    }
    assert names == {
        "train": ["S1/Photo 1", "S1/WalkDog"],
        "test": ["S11/Directions 1", "S11/Walking"],
    }
    joints = [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]
    expected = make_positions(175)[:, joints]
    np.testing.assert_allclose(
        data.splits["test"][1].positions, expected - expected[:, :1], atol=1e-3
    )


def test_videopose3d_reader_does_not_execute_pickled_calls(tmp_path):
    marker = tmp_path / "executed"

    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    write_videopose3d(tmp_path, extra_subjects={"S5": {"Walking": Payload()}})
    with pytest.raises(UserError, match="positions_3d"):
        dataset_builder("h36m_positions", source=tmp_path, allow_partial=True).load()
    assert not marker.exists()
    # Control: unrestricted unpickling of the entry that the reader opens does run the payload.
    with np.load(tmp_path / "data_3d_h36m.npz", allow_pickle=True) as archive:
        assert "S5" in archive["positions_3d"].item()
    assert marker.exists()


def test_zero_velocity_is_compared_with_published_rows_under_dlow_protocol(tmp_path, cli):
    write_videopose3d(tmp_path)
    flags = f"--config.data.source={tmp_path}/data_3d_h36m.npz", "--config.data.allow_partial=True"
    output = cli("--config=zero_velocity:h36m_positions", *flags, f"--workdir={tmp_path}/run")
    results = read_results(tmp_path / "run")
    assert results["windows"] == {"Directions": 2, "Walking": 2}
    assert "MMADE" in output
    # At each of the 99 steps, the speed error equals the action's reference speed.
    assert results["diverse"]["cmd"] == pytest.approx(4950 * (0.00453334 + 0.00753755) / 2)
    assert results["diverse"]["apd"] == 0
    assert "DLow " not in cli("compare", tmp_path / "run")

    results["protocol"]["partial"] = False
    (tmp_path / "complete.json").write_text(json.dumps(results))
    table = cli("compare", tmp_path / "complete.json")
    header, _, *rows = (
        [cell.strip() for cell in line.strip("|").split("|")]
        for line in table.splitlines()
        if line.startswith("|")
    )
    rows = {(row[0], row[1]): dict(zip(header, row, strict=True)) for row in rows}
    assert rows["zero velocity", "GST-FM README (second-hand)"]["ADE"].strip("*") == "0.597"
    run_row = rows[results["run"]["name"], "1 seed"]
    assert run_row["ADE"].strip("*") == f"{results['diverse']['ade']:.3f}"
    assert run_row["APD"] == "0.000"  # not bold, since a lower APD is not better


@pytest.mark.slow
def test_sampler_trained_on_h36m_positions_is_rotation_equivariant(tmp_path):
    write_videopose3d(tmp_path, FRAME_COUNTS | {"S1": {"Photo 1": 160}})
    overrides = {
        "data.source": str(tmp_path),
        "data.allow_partial": True,
        "model.width": 16,
        "model.blocks": 1,
        "train.steps": 20,
        "train.batch_size": 16,
        "eval.batch_size": 4,
    }
    config = get_config("joint_sampler:h36m_positions", overrides)
    assert hmp_jax.train_and_evaluate(config, tmp_path / "run")["diverse"]["apd"] > 0
    forecaster = hmp_jax.load(tmp_path / "run")
    past = make_positions(25)[:, :16]
    z_rotation = np.array([[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]])
    samples = np.asarray(forecaster.sample(past, jax.random.key(0), 3))
    rotated_samples = forecaster.sample(past @ z_rotation, jax.random.key(0), 3)
    assert np.ptp(samples, axis=0).max() > 1
    np.testing.assert_allclose(rotated_samples, samples @ z_rotation, atol=0.05)
