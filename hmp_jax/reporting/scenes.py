"""Builds scenes: the observed poses, forecasts and target that a picture shows, with Z up."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from hmp_jax._internal.errors import UserError, require, require_choice
from hmp_jax.data.dataset import Description, MotionData
from hmp_jax.evaluation.benchmark import Benchmark, Window
from hmp_jax.evaluation.protocol import list_horizons
from hmp_jax.forecasting.forecaster import Forecaster
from hmp_jax.motion.clip import Clip
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.motion.vectors import compute_lengths
from hmp_jax.reporting.tables import Results, require_scored_action
from hmp_jax.retargeting.humanoid import HUMANOID, Retargeting
from hmp_jax.retargeting.layout_detection import (
    estimate_clip_transform,
    make_retargeting,
    mark_clip_gaps,
)
from hmp_jax.retargeting.up_axis import parse_up

Frames = Float[np.ndarray, "frame joint 3"]
Samples = Float[np.ndarray, "sample frame joint 3"]
# Sampled futures per forecaster, and the longest forecast that gets them. Raising either makes
# the 3D page larger and slower to build.
_SAMPLE_COUNT = 12
_MAX_SAMPLED_SECONDS = 3.0
# The default window of a clip has at least this fraction of the speed of its fastest window.
# Higher selects faster motion; lower selects a later window, which has more context.
_MIN_SPEED_FRACTION = 0.7
TARGET_COLOUR = "#9aa0a6"
OBSERVED_COLOURS = ("#202124", "#80868b")
# A dark shade for the left side and the trunk, and a light one for the right side.
RUN_COLOURS = (
    ("#0b57d0", "#6fb1ff"),
    ("#c5221f", "#ff9d7a"),
    ("#137333", "#6dd58c"),
    ("#7627bb", "#d0a2f7"),
    ("#b06000", "#fdc869"),
    ("#007b83", "#78d9ec"),
    ("#b80672", "#ff8bcb"),
    ("#202124", "#80868b"),
)


@dataclasses.dataclass(frozen=True, eq=False)
class Scene:
    """Poses in right-handed axes with Z up.

    Attributes:
        target: the recorded future, if the source has all of it.
        rotation: maps row vectors from the source's axes to the scene's.
        sample_futures: returns samples by label. It is lazy, since only the 3D page needs them.
    """

    title: str
    skeleton: Skeleton
    fps: float
    horizons: Sequence[Mapping[str, int]]
    past: Frames
    target: Frames | None
    forecasts: Mapping[str, Frames]
    radii: Mapping[str, Float[np.ndarray, "frame joint"]]
    rotation: Float[np.ndarray, "3 3"] = dataclasses.field(default_factory=lambda: np.eye(3))
    sample_futures: Callable[[], Mapping[str, Samples]] = dict

    def map_poses(self, transform: Callable[[Frames], Frames], **fields: Any) -> "Scene":
        """Returns a copy with `transform` applied to all poses, and with `fields` replaced."""
        return dataclasses.replace(
            self,
            past=transform(self.past),
            target=None if self.target is None else transform(self.target),
            forecasts={label: transform(frames) for label, frames in self.forecasts.items()},
            sample_futures=lambda: {
                label: np.array([transform(sample) for sample in samples])
                for label, samples in self.sample_futures().items()
            },
            **fields,
        )

    @property
    def observed(self) -> Frames:
        """The past in the source's axes."""
        return self.past @ self.rotation.T

    @property
    def future_frame_count(self) -> int:
        return len(next(iter(self.forecasts.values())))

    @property
    def points(self) -> Float[np.ndarray, "point 3"]:
        """All finite positions of the joints that have a bone, over all frames."""
        sequences = [self.past, *self.forecasts.values()]
        if self.target is not None:
            sequences.append(self.target)
        points = np.concatenate(sequences)[:, np.unique(self.bones)].reshape(-1, 3)
        return points[np.isfinite(points).all(1)]

    @property
    def has_root_motion(self) -> bool:
        return bool(np.ptp(self.past[:, self.bones[0, 0]], axis=0).any())

    @functools.cached_property
    def bones(self) -> Int[np.ndarray, "bone 2"]:
        """The bones to draw. Without a hierarchy, each joint is a zero-length bone: a dot."""
        bones = self.skeleton.bones
        if len(bones) <= 1:
            joints = np.arange(len(self.skeleton))
            return np.stack([joints, joints], 1)
        # A static root with a single child marks the world origin, and is not part of the body.
        is_root_static = not np.ptp(self.past[:, 0], axis=0).any()
        return bones[1:] if is_root_static and self.skeleton.parents.count(0) == 1 else bones

    @property
    def is_right_bone(self) -> Bool[np.ndarray, " bone"]:
        return np.array(self.skeleton.sides)[self.bones[:, 1]] == "right"

    def compute_body_axes(self) -> Float[np.ndarray, "3 3"]:
        """Returns the left, backward and up directions of the last observed pose, as rows."""
        skeleton = self.skeleton
        pose = self.past[-1]
        lateral_offsets = np.nan_to_num(pose - pose[skeleton.mirror])
        widths = np.linalg.norm(lateral_offsets, axis=1)
        is_left = (widths > 0.02 * widths.max()) & (np.array(skeleton.sides) == "left")
        # Use only hips and shoulders: at distal joints, a stride adds a forward component.
        limb_roots = [
            joint
            for joint in np.flatnonzero(is_left).tolist()
            if not is_left[list(skeleton.iter_ancestors(joint))].any()
        ]
        left = lateral_offsets[limb_roots].sum(0)
        angle = np.arctan2(left[1], left[0])
        cos = np.cos(angle)
        sin = np.sin(angle)
        return np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])


def _get_y_up_rotation(skeleton: Skeleton) -> Float[np.ndarray, "3 3"]:
    return np.roll(np.eye(3), skeleton.up - 1, axis=0)


def _rotate_to_z_up(scene: Scene, y_up_rotation: Float[np.ndarray, "3 3"]) -> Scene:
    rotation = y_up_rotation @ np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
    return scene.map_poses(lambda frames: frames @ rotation, rotation=rotation)


def _sample_futures(
    forecasters: Mapping[str, Forecaster], seconds: float, sample: Callable[[Forecaster], Any]
) -> dict[str, Samples]:
    if seconds > _MAX_SAMPLED_SECONDS:
        return {}
    return {
        label: np.asarray(sample(forecaster))
        for label, forecaster in forecasters.items()
        if forecaster.inference_spec.method.can_sample
    }


def _select_forecast_start(clip: Clip, past_count: int, future_count: int) -> int:
    """Returns the latest first future frame whose window is complete and has fast motion."""
    frame_count = len(clip.positions)
    stride = max(round(clip.fps / 4), frame_count // 2000, 1)
    starts = np.arange(frame_count - future_count, past_count - 1, -stride)
    if not len(starts):
        return frame_count
    frame_speeds = np.nan_to_num(compute_lengths(np.diff(clip.positions, axis=0))).mean(1)

    def estimate_speed(start: int) -> float:
        # The lowest median among the window's thirds is robust to outliers, and low over a gap.
        thirds = np.array_split(frame_speeds[start - past_count : start + future_count], 3)
        return min(np.median(third) for third in thirds if len(third))

    point_counts = np.isfinite(clip.positions[..., 0]).sum(1)[starts - 1]
    speeds = np.array([estimate_speed(start) for start in starts])
    speeds[point_counts < 0.9 * point_counts.max()] = 0
    return int(starts[(speeds >= _MIN_SPEED_FRACTION * speeds.max()).argmax()])


def select_scored_windows(
    data: MotionData, protocol: Mapping[str, Any], action: str | None = None
) -> list[Window]:
    """Returns the windows that `protocol` scored, of `action` or of all actions."""
    benchmark = Benchmark.from_protocol(data, protocol)
    indices = (
        range(len(benchmark)) if action is None else np.flatnonzero(benchmark.actions == action)
    )
    return [benchmark.get_window(index) for index in indices]


def dataset_scene(
    forecasters: Mapping[str, Forecaster],
    results: Results,
    data: MotionData,
    action: str | None = None,
    window: str | int = "median",
) -> Scene:
    """Forecasts one of a run's scored windows.

    Args:
        forecasters: the models, keyed by the labels to show.
        results: the content of the run's `results.json`.
        data: the run's dataset.
        action: defaults to walking if the dataset has it, and otherwise to the first action.
        window: an index into the action's windows, or "best", "median" or "worst".

    Returns:
        A scene to draw.

    Raises:
        UserError: if `action` or `window` was not scored.
    """
    protocol = results["protocol"]
    description = data.description
    actions = protocol["averaged_actions"]
    action = action or ("walking" if "walking" in actions else actions[0])
    require_scored_action(results, action)
    require_choice("action", action, results["examples"])
    windows = select_scored_windows(data, protocol, action)
    examples = results["examples"][action]
    index = examples.get(window, int(window) if str(window).isdecimal() else -1)
    require(
        0 <= index < len(windows),
        f"window must be best, median, worst or an index from 0 to {len(windows) - 1}, "
        f"got {window}.",
    )
    recording_name, start_index, poses = windows[index]
    past, target = np.split(poses / description.unit_mm, [protocol["past"]])
    forecasts = {}
    radii = {}
    for label, forecaster in forecasters.items():
        if forecaster.calibration:
            forecasts[label], radii[label] = map(
                np.asarray, forecaster.with_radii(past, frames=len(target))
            )
        else:
            forecasts[label] = np.asarray(forecaster(past, len(target)))

    def sample(forecaster: Forecaster) -> Any:
        return forecaster.sample(past, jax.random.key(0), _SAMPLE_COUNT, len(target))

    title = f"{recording_name}, from frame {start_index}"
    if window in examples:
        title += f" ({window} window)"
    scene = Scene(
        title,
        description.skeleton,
        description.fps,
        protocol["horizons"],
        past,
        target,
        forecasts,
        radii,
        sample_futures=lambda: _sample_futures(forecasters, len(target) / description.fps, sample),
    )
    return _rotate_to_z_up(scene, _get_y_up_rotation(description.skeleton))


def clip_scene(
    forecasters: Mapping[str, Forecaster],
    clip: Clip,
    title: str = "",
    at: float | None = None,
    **options: Any,
) -> Scene:
    """Forecasts a clip. The scene includes the recorded future if the clip has all of it.

    Args:
        forecasters: the models, keyed by the labels to show.
        clip: the motion.
        title: the start of the scene's title.
        at: the time at which the forecast starts, in seconds. By default it starts late in the
            clip, while the body is moving.
        **options: passed to `Forecaster.forecast`.

    Returns:
        A scene to draw.
    """
    first_forecaster = next(iter(forecasters.values()))
    clip = first_forecaster.resolve_clip(clip, options.get("match"))
    seconds = options.get("seconds") or first_forecaster.future / first_forecaster.fps
    options["seconds"] = seconds
    future_count = round(seconds * clip.fps)
    min_past_count, past_count = (
        int(np.ceil((model_frames - 1) / first_forecaster.fps * clip.fps)) + 1
        for model_frames in (first_forecaster.least_past, first_forecaster.past)
    )
    if at is None:
        start = _select_forecast_start(clip, min_past_count, future_count)
    else:
        start = clip.count_frames_until(at)
    end = start + future_count
    context = clip.until(start)
    futures = {
        label: forecaster.forecast(context, **options) for label, forecaster in forecasters.items()
    }

    def sample(forecaster: Forecaster) -> list[Frames]:
        sampling_options = {key: value for key, value in options.items() if key != "probability"}
        continuations = forecaster.continuations(context, _SAMPLE_COUNT, **sampling_options)
        return [continuation.positions for continuation in continuations]

    scene = Scene(
        f"{title}, from {(start - 1) / clip.fps:.2f} s".lstrip(", "),
        clip.skeleton,
        clip.fps,
        list_horizons(Description("clip", clip.skeleton, clip.fps), future_count),
        clip.positions[max(0, start - past_count) : start],
        clip.positions[start:end] if end <= len(clip.positions) else None,
        {label: future.positions for label, future in futures.items()},
        {label: future.radii for label, future in futures.items() if future.radii is not None},
        sample_futures=lambda: _sample_futures(forecasters, seconds, sample),
    )
    try:
        retargeting = make_retargeting(clip, options.get("match"))
        transform = estimate_clip_transform(
            retargeting, mark_clip_gaps(clip, retargeting), parse_up(options.get("up"))
        )
    except UserError:  # not a humanoid, so the clip is in the model's axes
        return _rotate_to_z_up(scene, _get_y_up_rotation(first_forecaster.skeleton))
    if not len(clip.skeleton.bones):
        scene = _prepend_humanoid_joints(scene, retargeting)
    return _rotate_to_z_up(scene, transform / np.linalg.norm(transform[0]))


def _prepend_humanoid_joints(scene: Scene, retargeting: Retargeting) -> Scene:
    """Adds the retargeted humanoid to points without a hierarchy, so there are bones to draw."""
    joints = np.flatnonzero(~retargeting.absent).tolist()
    humanoid_parents = [HUMANOID.parents[joint] for joint in joints]
    parents = [joints.index(parent) if parent in joints else -1 for parent in humanoid_parents]
    names = [HUMANOID.names[joint] for joint in joints]
    source_indices = [retargeting.match.get(name, retargeting.required_joints)[0] for name in names]
    skeleton = Skeleton(
        (*(f"({name})" for name in names), *scene.skeleton.names),
        (*parents, *scene.skeleton.parents),
    )

    def prepend_joints(frames: Frames) -> Frames:
        return np.concatenate([retargeting.extract_body(frames)[:, joints], frames], axis=1)

    return scene.map_poses(
        prepend_joints,
        skeleton=skeleton,
        radii={
            label: np.hstack([radii[:, source_indices], radii])
            for label, radii in scene.radii.items()
        },
    )
