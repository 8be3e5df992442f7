"""Building a dataset from a user's clips, with one frame rate, skeleton and length unit."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require
from hmp_jax._internal.settings import setting
from hmp_jax.data.dataset import Description, MotionData, Recording
from hmp_jax.data.duplicate_detection import describe_segment
from hmp_jax.data.splitting import assign_splits, summarize_file
from hmp_jax.motion.clip import Clip
from hmp_jax.motion.resampling import change_frame_rate, split_tracked_segments
from hmp_jax.motion.skeleton import CONSTANT, Skeleton
from hmp_jax.retargeting.humanoid import HUMANOID, LEG_MM, Retargeting, make_canonical_transform
from hmp_jax.retargeting.layout_detection import (
    estimate_clip_transform,
    make_retargeting,
    mark_clip_gaps,
    resolve_joint_names,
)
from hmp_jax.retargeting.matching import Match, match_humanoid

Segments = list[Float[np.ndarray, "frame joint 3"]]  # the parts of a clip that have no gaps
# A file's split ("" to have one assigned), its name, and one clip per person.
ClipFile = tuple[str, str, *tuple[Clip, ...]]
HUMANOID_CLIPS = Description(
    "clips",
    HUMANOID,
    30.0,
    travels=True,
    humanoid=True,
    note=f"Every body is scaled to legs of {LEG_MM:g} mm.",
)
_NOMINAL_SIZE_MM = 500.0  # a person's approximate RMS distance of joints from their centroid
_POSES_PER_RECORDING = 50  # for measuring the size and the axes; more are slower
_COINCIDENCE_MM = 1e-3  # a joint that is always this near to its parent is not modelled


@dataclasses.dataclass(frozen=True)
class ClipOptions:
    """The `data.*` keys of the `clips` dataset. Their order is part of the build key."""

    fps: float = setting(30.0, "`clips`: the frame rate that every clip is resampled to")
    rig: str = setting(
        "native",
        "`clips`: one skeleton of any kind, or any mix of human rigs",
        choices=("native", "humanoid"),
    )
    root: str = setting(
        "keep", "`clips`: whether the root's motion is forecast", choices=("keep", "remove")
    )
    unit_mm: float = setting(
        0.0,
        "`clips`: mm per unit of the files; 0 scales to a person's size",
        needs="data.rig=native",
    )
    layout: str = setting("", "`clips`: the joint order of arrays without joint names")
    source_fps: float = setting(0.0, "`clips`: the frame rate of arrays that declare none")
    body_model: str = setting(
        "", "`clips`: an NPZ body model for SMPL parameters; by default a generic skeleton"
    )


CLIP_OPTIONS = dataclasses.asdict(ClipOptions())


def build_clips_dataset(
    files: Iterable[ClipFile],
    *,
    fps: float,
    rig: str,
    root: str,
    unit_mm: float,
    stored: Description | None = None,
) -> MotionData:
    """Converts clips to a dataset, as `docs/data.md` describes.

    Args:
        files: the source's files.
        fps, rig, root, unit_mm: see `ClipOptions`.
        stored: a run's description of these files. Its splits and joint matches are used instead
            of computing them.
    """
    limits.check_fps("data.fps", fps)
    require(
        rig == "native" or root == "keep", f"data.rig={rig} requires data.root=keep, got {root!r}."
    )
    skeleton = HUMANOID if rig == "humanoid" else None
    matches = _expand_matches(stored.joint_matches) if stored else {}
    file_recordings: dict[str, list[Recording]] = {}
    summaries = []
    for split, file_name, *people in files:
        file_recordings[file_name] = []
        descriptors = []
        for number, clip in enumerate(people, 1):
            name = f"{file_name} (person {number})" if len(people) > 1 else file_name
            try:
                require(len(clip.positions), "the clip has no frames.")
                skeleton = skeleton or clip.skeleton
                frame_count = round(len(clip.positions) * fps / clip.fps)
                limits.check_clip_size(f"at {fps:g} Hz it", frame_count, len(skeleton))
                if rig == "humanoid":
                    segments, matches[name] = convert_to_humanoid(clip, matches.get(name))
                else:
                    segments = _convert_to_native(clip, skeleton, root)
                require(
                    segments and np.isfinite(segments[0]).all(),
                    "no frame has all joints tracked, so the clip has no usable motion.",
                )
            except UserError as error:
                raise UserError(f"{name}: {error}") from error
            file_recordings[file_name] += _make_recordings(name, segments, clip.fps, fps)
            if not stored:
                descriptors += [describe_segment(part, clip.fps, skeleton) for part in segments]
        summaries.append(summarize_file(file_name, split, people, descriptors))
    assert skeleton

    if stored:
        file_splits = dict(stored.file_splits)
    else:
        file_splits = dict(zip(file_recordings, assign_splits(summaries), strict=True))
    splits: dict[str, list[Recording]] = {}
    for file_name, recordings in file_recordings.items():
        splits.setdefault(file_splits[file_name], []).extend(recordings)
    for recordings in splits.values():
        recordings.sort(key=lambda recording: recording.name)

    if rig == "humanoid":
        description = dataclasses.replace(
            HUMANOID_CLIPS, fps=fps, file_splits=file_splits, joint_matches=_group_matches(matches)
        )
        return MotionData(MotionData.checked(description, splits).description, splits)
    description = Description(
        "clips", skeleton, fps, travels=root == "keep", file_splits=file_splits
    )
    return _scale_to_millimetres(MotionData.checked(description, splits), unit_mm)


def _make_recordings(
    name: str, segments: Segments, source_fps: float, fps: float
) -> list[Recording]:
    return [
        Recording(
            f"{name}#{index}" if len(segments) > 1 else name,
            change_frame_rate(segment, source_fps, fps).astype(np.float32),
        )
        for index, segment in enumerate(segments)
    ]


def _group_matches(matches: Mapping[str, Match]) -> tuple[dict[str, Any], ...]:
    """Returns `Description.joint_matches`, which lists each distinct match once."""
    clip_names: dict[tuple[Any, ...], list[str]] = {}
    for name, match in matches.items():
        clip_names.setdefault(tuple(match.items()), []).append(name)
    return tuple({"joints": dict(items), "clips": names} for items, names in clip_names.items())


def _expand_matches(groups: Sequence[Mapping[str, Any]]) -> dict[str, Match]:
    """Inverts `_group_matches`."""
    return {
        name: {part: tuple(joints) for part, joints in group["joints"].items()}
        for group in groups
        for name in group["clips"]
    }


def convert_to_humanoid(clip: Clip, match: Match | None = None) -> tuple[Segments, Match]:
    """Returns the clip's segments on the humanoid skeleton, and the joint match that was used.

    Args:
        clip: a person on any rig.
        match: an earlier result for this clip; by default its joints are matched by name.
    """
    clip = resolve_joint_names(clip)
    rig = Retargeting(clip.skeleton, match) if match else make_retargeting(clip)
    matched_joints = np.concatenate(list(rig.match.values()))
    require(
        matched_joints.max() < len(clip.skeleton),
        f"the stored joint match uses joint {matched_joints.max()}, but the clip has only "
        f"{len(clip.skeleton)} joints.",
    )
    positions = mark_clip_gaps(clip, rig)
    # Refining the up axis would change the fingerprint by which stored runs identify their data.
    transform = estimate_clip_transform(rig, positions, refine=False)
    is_matched = np.isin(np.arange(len(clip.skeleton)), matched_joints)
    positions = np.where(is_matched[:, None], positions, 0)  # ignores gaps in the other joints
    segments = split_tracked_segments(positions, clip.fps)
    return [
        rig.extract_body(segment)[:, rig.substitute_indices] @ transform for segment in segments
    ], rig.match


def _convert_to_native(clip: Clip, skeleton: Skeleton, root: str) -> Segments:
    """Returns the clip's segments in the joint order of `skeleton`."""
    differing_names = sorted(set(clip.joint_names) ^ set(skeleton.names))
    require(
        not differing_names,
        f"its joints differ from the first clip's in {', '.join(differing_names[:5])}. For people "
        "on different rigs, use the config humanoid:clips.",
    )
    positions = clip.positions
    if root == "remove":
        if not clip.animation:
            raise UserError("data.root=remove needs BVH files, which store the root's rotation.")
        rig = clip.animation.rig
        positions = rig.compute_positions(rig.without_root_motion(clip.animation.values))
    order = [clip.joint_names.index(name) for name in skeleton.names]
    return split_tracked_segments(positions[:, order], clip.fps)


def _scale_to_millimetres(data: MotionData, unit_mm: float) -> MotionData:
    """Scales the recordings in place by `unit_mm` or, if that is 0, to a person's size."""
    poses = np.concatenate(
        [
            recording.positions[:: len(recording.positions) // _POSES_PER_RECORDING + 1]
            for recording in data.split("train")
        ]
    )
    note = ""
    if not unit_mm:
        size = float(np.sqrt(poses.var(1).sum(-1).mean()))
        require(size, "The clips' joints all coincide, so data.unit_mm=0 has no size. Set it.")
        unit_mm = float(f"{_NOMINAL_SIZE_MM / size:.3g}")
        note = "Lengths are scaled to a person's size; set data.unit_mm for real mm."
    for recordings in data.splits.values():
        for recording in recordings:
            recording.positions[...] *= unit_mm
    description = data.description
    skeleton = _fit_skeleton(description.skeleton, poses * unit_mm, description.travels)
    description = dataclasses.replace(description, skeleton=skeleton, unit_mm=unit_mm, note=note)
    return MotionData.checked(description, data.splits)


def _fit_skeleton(
    skeleton: Skeleton, poses: Float[np.ndarray, "pose joint 3"], has_root_motion: bool
) -> Skeleton:
    """Sets the up and lateral axes, and marks the joints that coincide with their parent."""
    sources = [0 if has_root_motion else CONSTANT]
    for joint, parent in list(enumerate(skeleton.parents))[1:]:
        is_on_parent = (
            0 <= parent < joint
            and np.abs(poses[:, joint] - poses[:, parent]).max() < _COINCIDENCE_MM
        )
        sources.append(sources[parent] if is_on_parent else joint)
    try:
        rig = Retargeting(skeleton, match_humanoid(skeleton))
        transform = make_canonical_transform(rig.sum_body_statistics(poses))
        up = int(np.abs(transform[:, 1]).argmax())
    except UserError:  # not a humanoid
        up = 1
    widths = np.abs(poses - poses[:, skeleton.mirror]).mean((0, 1))
    widths[up] = -1
    return dataclasses.replace(
        skeleton, sources=tuple(sources), up=up, lateral=int(widths.argmax())
    )
