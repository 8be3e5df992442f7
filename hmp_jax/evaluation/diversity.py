"""DLow's metrics for several sampled futures of each window. `docs/protocols.md` defines them.

The distance between two poses is the norm over all their modelled coordinates, in metres.
"""

import csv
from collections import defaultdict
from importlib import resources

import numpy as np
from jaxtyping import Float

from hmp_jax._internal.errors import require
from hmp_jax.evaluation.benchmark import Benchmark, Indices
from hmp_jax.motion.vectors import compute_lengths

Trajectories = Float[np.ndarray, "frame trajectory coordinate"]
# DLow's threshold: windows whose last observed poses are this close share their targets.
_MULTIMODAL_THRESHOLD_METRES = 0.5
# Multimodal targets per matrix product. More is faster, and takes more memory.
_TARGET_CHUNK_SIZE = 256


def _compute_pairwise_distances(
    first: Trajectories, second: Trajectories
) -> Float[np.ndarray, "frame first second"]:
    squares = first @ (-2 * second).swapaxes(1, 2)
    squares += (first * first).sum(-1)[:, :, None]
    squares += (second * second).sum(-1)[:, None]
    return np.sqrt(np.maximum(squares, 0, out=squares), out=squares)


def _compute_speeds(
    futures: Float[np.ndarray, "*batch frame joint 3"],
) -> Float[np.ndarray, "*batch step"]:
    return compute_lengths(np.diff(futures, axis=-3)).mean(-1)


class DiversityMetrics:
    """Accumulates the metrics of a benchmark's samples batch by batch, without storing samples."""

    def __init__(self, benchmark: Benchmark) -> None:
        self._benchmark = benchmark
        self._skeleton = benchmark.description.skeleton
        windows = np.arange(len(benchmark))
        joints = self._skeleton.modelled
        last_poses = benchmark.get_target_poses(windows, range(-1, 0))
        # With root motion, poses are compared relative to the last observed root position.
        roots = last_poses[:, :, :1]
        self._origins = roots if benchmark.description.travels else np.zeros_like(roots)
        last_poses = last_poses[:, :, joints] - self._origins
        self._last_poses = last_poses.reshape(len(windows), -1) / 1000
        targets = benchmark.get_target_poses(windows, range(benchmark.future))[:, :, joints]
        self._targets = (targets - self._origins) / 1000
        self._metrics: dict[str, list[float]] = defaultdict(list)
        self._speeds = np.zeros((len(windows), benchmark.future - 1))

    def add(
        self, windows: Indices, samples: Float[np.ndarray, "window *sample frame joint 3"]
    ) -> None:
        """Scores `samples` of the modelled joints, in mm. A point forecast counts as one sample."""
        if samples.ndim != 5:
            samples = samples[:, None]
        for window, window_samples in zip(windows.tolist(), samples, strict=True):
            require(
                np.isfinite(window_samples).all(), f"The samples of window {window} are not finite."
            )
            samples_metres = (window_samples - self._origins[window]) / 1000
            self._speeds[window] = _compute_speeds(samples_metres).mean(0)
            for name, value in self._measure_window(window, samples_metres).items():
                self._metrics[name].append(float(value))

    def _measure_window(
        self, window: int, samples: Float[np.ndarray, "sample frame joint 3"]
    ) -> dict[str, float]:
        last_pose = self._last_poses[window]
        target = self._targets[window]

        def to_trajectories(futures: Float[np.ndarray, "trajectory frame joint 3"]) -> Trajectories:
            # Subtract the last pose, so that small distances keep their precision in float32.
            return (futures.reshape(*futures.shape[:2], -1) - last_pose).swapaxes(0, 1)

        trajectories = to_trajectories(samples)
        errors = compute_lengths(trajectories - to_trajectories(target[None]))
        if len(samples) > 1:
            pairs = np.triu_indices(len(samples), 1)
            pair_distances = _compute_pairwise_distances(trajectories, trajectories)[:, *pairs]
        else:
            pair_distances = np.zeros((1, 1))

        pose_distances = compute_lengths(self._last_poses - last_pose)
        neighbours = np.flatnonzero(pose_distances < _MULTIMODAL_THRESHOLD_METRES)
        multimodal_sums = np.zeros(2)  # of ADE and of FDE
        for start in range(0, len(neighbours), _TARGET_CHUNK_SIZE):
            targets = self._targets[neighbours[start : start + _TARGET_CHUNK_SIZE]]
            distances = _compute_pairwise_distances(trajectories, to_trajectories(targets))
            multimodal_sums += distances.mean(0).min(0).sum(), distances[-1].min(0).sum()

        parents, children = self._skeleton.reduced.bones.T
        bone_lengths, target_lengths = (
            compute_lengths(poses[..., children, :] - poses[..., parents, :])
            for poses in (samples, target)
        )
        length_errors = np.abs(bone_lengths - target_lengths)
        return {
            "apd": compute_lengths(pair_distances.T).mean(),
            "ade": errors.mean(0).min(),
            "fde": errors[-1].min(),
            "mmade": multimodal_sums[0] / len(neighbours),
            "mmfde": multimodal_sums[1] / len(neighbours),
            "energy": errors.mean() - pair_distances.mean() / 2,
            "bone_drift": 1000 * length_errors.sum() / max(length_errors.size, 1),
        }

    def compute_scores(self) -> dict[str, float]:
        """Returns each metric's unweighted mean over windows."""
        frame_weights = np.arange(self._benchmark.future - 1, 0, -1)
        cmd = 0.0
        for action, reference_speed in self._get_reference_speeds().items():
            mask = self._benchmark.actions == action
            speed_errors = np.abs(self._speeds[mask].mean(0) - reference_speed)
            cmd += mask.mean() * frame_weights @ speed_errors
        means = {name: float(np.mean(values)) for name, values in self._metrics.items()}
        return means | {"cmd": float(cmd)}

    def _get_reference_speeds(self) -> dict[str, float]:
        """Returns metres per frame by action: published for h36m_positions, else the targets'."""
        actions = self._benchmark.actions
        if self._benchmark.description.name == "h36m_positions":
            table = (resources.files("hmp_jax.evaluation") / "cmd_reference.csv").read_text("utf-8")
            rows = csv.reader(table.splitlines()[1:])
            return {action: float(speed) for action, speed in rows if action in actions}
        return {
            action: float(_compute_speeds(self._targets[actions == action]).mean())
            for action in np.unique(actions)
        }
