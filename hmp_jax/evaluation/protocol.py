"""Evaluation protocols: their settings, their window selection and their stored description."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from hmp_jax._internal.errors import require
from hmp_jax._internal.settings import setting
from hmp_jax.data.dataset import Description, Recording
from hmp_jax.data.windows import require_min_length

_WINDOW_SEED = 1234567890
_DLOW_STRIDE = 25
# Published code samples windows with 50 input frames, so targets do not depend on `data.past`.
_REFERENCE_PAST_FRAMES = 50
# By dataset, as in published code: the lowest sampled frame index, the number of frames excluded
# at the end of a recording, and the number of recordings per action.
_SEEDED_SAMPLING = {"h36m": (16, 150, 2), "cmu": (0, 75, 1)}


@dataclasses.dataclass(frozen=True)
class EvaluationSettings:
    """The `eval.*` keys."""

    split: str = setting(
        "auto",
        "the split to score; `auto` is `test`, or `validation` when `data.holdout` is set",
        choices=("auto", "validation", "test", "all"),
    )
    windows: str = setting(
        "all",
        "evaluation windows: all, 256 or 8 per action (seed 1234567890), or stride 25 (`dlow`)",
        choices=("all", "256", "8", "dlow"),
    )
    mirror: bool = setting(
        False, "average with the mirrored forecast of the mirrored input", needs="mirrored joints"
    )
    samples: int = setting(
        1, "sampled futures per window; more than one adds DLow's metrics", low=1, high=1000
    )
    noise: float = setting(
        0.0, "standard deviation of the noise added to the observed poses, in mm per axis"
    )
    gaps: float = setting(
        0.0, "fraction of observed joint positions that are masked and interpolated", high=0.9
    )
    batch_size: int = setting(64, "windows per evaluation batch", low=1)


def select_window_starts(
    recordings: Sequence[Recording],
    description: Description,
    windows: str,
    past: int,
    future: int,
    split: str,
) -> list[Int[np.ndarray, " window"]]:
    """Returns, for each recording, the index of the first observed frame of each scored window."""
    require_min_length(recordings, past + future, split)
    frame_counts = [len(recording.positions) for recording in recordings]
    if windows == "all":
        return [np.arange(count - past - future + 1) for count in frame_counts]
    if windows == "dlow":  # DLow excludes a window that ends on its recording's last frame
        require_min_length(recordings, past + future + 1, split)
        return [np.arange(0, count - past - future, _DLOW_STRIDE) for count in frame_counts]
    require(
        description.name in _SEEDED_SAMPLING,
        f"eval.windows={windows} is defined for h36m and cmu only, not for {description.name}.",
    )
    min_index, end_margin, file_count = _SEEDED_SAMPLING[description.name]
    starts = {}
    for action in dict.fromkeys(recording.action for recording in recordings):
        action_recordings = [recording for recording in recordings if recording.action == action]
        lengths = [len(recording.positions) for recording in action_recordings]
        if len(lengths) < file_count and action in description.incomplete_actions:
            continue  # the random sequence alternates between an action's files, so it needs all
        require(
            len(lengths) == file_count and min(lengths) > min_index + end_margin,
            f"eval.windows={windows} needs {file_count} {split} file(s) of {action}, each of more "
            f"than {min_index + end_margin} frames; got lengths {lengths}. Use eval.windows=all.",
        )
        random = np.random.RandomState(_WINDOW_SEED)
        sampled_indices = [
            [random.randint(min_index, length - end_margin) for length in lengths]
            for _ in range(int(windows) // file_count)
        ]
        all_future_starts = np.array(sampled_indices).T + _REFERENCE_PAST_FRAMES
        for recording, future_starts in zip(action_recordings, all_future_starts, strict=True):
            require(
                future_starts.min() >= past
                and future_starts.max() + future <= len(recording.positions),
                f"With eval.windows={windows}, windows of data.past={past} and "
                f"data.future={future} frames reach outside {recording.name}. "
                "Use eval.windows=all.",
            )
            starts[recording.name] = future_starts - past
    require(starts, f"eval.windows={windows} needs an action with all its {split} files.")
    return [starts.get(recording.name, np.arange(0)) for recording in recordings]


def list_horizons(description: Description, future: int) -> list[dict[str, int]]:
    """Returns the future frame (1-based), label and real time of each column of a table."""
    label_fps = description.label_fps or description.fps
    frames = {round(ms * label_fps / 1000) for ms in description.horizons_ms} | {future}
    return [
        {
            "frame": frame,
            "label_ms": round(1000 * frame / label_fps),
            "real_ms": round(1000 * frame / description.fps),
        }
        for frame in sorted(frames)
        if 1 <= frame <= future
    ]


def describe_protocol(
    description: Description, scored_actions: Sequence[str], options: Mapping[str, Any]
) -> dict[str, Any]:
    """Returns the `protocol` of `results.json`: all that must match for results to be compared."""
    complete_actions = [
        action for action in scored_actions if action not in description.incomplete_actions
    ]
    unscored_actions = [action for action in description.actions if action not in scored_actions]
    return {
        "dataset": description.name,
        **options,
        "fps": description.fps,
        "joints": len(description.skeleton),
        "modelled_joints": len(description.skeleton.modelled),
        "horizons": list_horizons(description, options["future"]),
        "partial": bool(description.missing),
        "missing": list(description.missing),
        "complete_actions": complete_actions,
        "unscored_actions": unscored_actions,
        "averaged_actions": complete_actions or list(scored_actions),
        "note": description.note,
        "data_fingerprint": description.fingerprint,
    }
