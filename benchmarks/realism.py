"""Physical plausibility metrics of forecasts. `docs/model-card.md` defines each of them."""

from typing import Any

import numpy as np
from jaxtyping import Float

from hmp_jax import Clip, Forecaster
from hmp_jax.motion.vectors import compute_lengths
from hmp_jax.retargeting.humanoid import ANKLES, PELVIS, TOES
from hmp_jax.retargeting.layout_detection import (
    estimate_clip_transform,
    make_retargeting,
    mark_clip_gaps,
)

Trajectories = Float[np.ndarray, "*future frame 17 3"]
Pose = Float[np.ndarray, "joint 3"]
Metrics = dict[str, Any]

_MIN_BONE_MM = 10  # the relative length change of a shorter bone is mostly rounding
_MAX_PENETRATION_MM = 20  # below the lowest foot position of the recording


def compute_skate_speed(trajectories: Trajectories, fps: float) -> Float[np.ndarray, " *future"]:
    """Returns the mean horizontal speed of the slowest ankle or toe, in mm/s."""
    steps = np.diff(trajectories[..., [*ANKLES, *TOES], ::2], axis=-3)
    return fps * compute_lengths(steps).min(-1).mean(-1)


def compute_min_foot_height(trajectories: Trajectories) -> Float[np.ndarray, "*future frame"]:
    return trajectories[..., [*ANKLES, *TOES], 1].min(-1)


def compute_speed(trajectories: Trajectories, fps: float) -> Float[np.ndarray, "*future step"]:
    """Returns the joints' mean speed, in mm/s."""
    return fps * np.nanmean(compute_lengths(np.diff(trajectories, axis=-3)), -1)


def compute_local_speed(
    trajectories: Trajectories, fps: float
) -> Float[np.ndarray, "*future step"]:
    """Returns the joints' mean speed relative to the pelvis, in mm/s."""
    return compute_speed(trajectories - trajectories[..., [PELVIS], :], fps)


def compute_sample_metrics(
    samples: Float[np.ndarray, "sample joint 3"], point_forecast: Pose, target: Pose
) -> dict[str, float]:
    """Returns the energy score, the point forecast's error, and the samples' 90% coverage."""
    count = len(samples)
    median = np.median(samples, 0)
    pairwise_distance = compute_lengths(samples[:, None] - samples).mean() * count / (count - 1)
    radii = np.quantile(compute_lengths(samples - median), 0.9, axis=0)
    return {
        "energy": compute_lengths(samples - target).mean() - pairwise_distance / 2,
        "error": compute_lengths(point_forecast - target).mean(),
        "coverage": (compute_lengths(target - median) <= radii).mean(),
    }


class CanonicalBody:
    """A clip's humanoid joints, Y-up and in mm for legs of 830 mm."""

    def __init__(self, forecaster: Forecaster, clip: Clip) -> None:
        self.clip = forecaster.resolve_clip(clip)
        self.retargeting = make_retargeting(self.clip)
        positions = mark_clip_gaps(self.clip, self.retargeting)
        self._matrix = estimate_clip_transform(self.retargeting, positions)
        self.scale = float(compute_lengths(self._matrix[0]))
        self.positions = self.to_canonical(positions)
        match = self.retargeting.match
        self.hip_indices = [*match["left_hip"], *match["right_hip"]]

    def to_canonical(self, poses: Float[np.ndarray, "*frame joint 3"]) -> Trajectories:
        body = self.retargeting.extract_body(poses.reshape(-1, *poses.shape[-2:])) @ self._matrix
        return body.reshape(*poses.shape[:-2], -1, 3)

    def compute_metrics(
        self, futures: Float[np.ndarray, "future frame joint 3"], start: int
    ) -> Metrics:
        """Returns the metrics of `futures` from frame `start`, or {} if the clip ends earlier.

        A pair is the forecast's value and the reference value that it is compared with.
        """
        fps = self.clip.fps
        frame_count = futures.shape[1]
        tail_count = max(round(fps / 10), 1)  # frames in 0.1 s
        target = self.positions[start - 1 : start + frame_count]
        if len(target) <= frame_count or futures.shape[2] != len(self.clip.joint_names):
            return {}
        last_observed = np.tile(target[:1], (len(futures), 1, 1, 1))
        predicted = np.concatenate([last_observed, self.to_canonical(futures)], 1)
        parents, children = self.clip.skeleton.bones.T
        lengths = compute_lengths(futures[:, :, children] - futures[:, :, parents]) * self.scale
        # The link from a stationary root to the hips is not a rigid bone.
        has_moving_parent = np.ptp(futures[0][:, parents], axis=0).any(-1)
        lengths = lengths[..., (lengths[0, 0] > _MIN_BONE_MM) & has_moving_parent]
        speeds = compute_speed(predicted, fps)
        floor_height = np.nanmin(compute_min_foot_height(self.positions))
        penetration = floor_height - compute_min_foot_height(predicted).min(-1)
        return {
            "slide": (compute_skate_speed(predicted, fps).mean(), compute_skate_speed(target, fps)),
            "sink": penetration > _MAX_PENETRATION_MM,
            "bones": (np.ptp(lengths, axis=1) / lengths[:, 0]).max(initial=0),
            "seam": (speeds[:, 0].mean(), compute_speed(target, fps)[0]),
            "end": (speeds[:, -1].mean(), speeds[:, -1 - tail_count].mean()),
            "motion": (
                compute_local_speed(predicted, fps)[:, -tail_count:].mean(),
                compute_local_speed(target, fps)[-tail_count:].mean(),
            ),
        }


def summarize_realism(windows: list[Metrics]) -> dict[str, str]:
    """Returns table cells from the `CanonicalBody.compute_metrics` of each window."""
    windows = [window for window in windows if "slide" in window]
    if not windows:
        return {}
    means = {
        name: np.nanmean([window[name] for window in windows], 0)
        for name in ("slide", "seam", "end", "motion")
    }
    sink_fraction = np.mean([window["sink"] for window in windows])
    return {
        "slide (real)": "{:.0f} ({:.0f})".format(*means.pop("slide")),
        f"sink > {_MAX_PENETRATION_MM} mm": f"{sink_fraction:.1%}",
        "bones": f"{max(window['bones'] for window in windows):.2%}",
    } | {name: f"{value / reference:.2f}" for name, (value, reference) in means.items()}
