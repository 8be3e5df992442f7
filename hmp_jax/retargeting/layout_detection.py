"""Analysis of a clip as a humanoid: its joint names, missing joints and up direction."""

import contextlib
import dataclasses
import math
import re
from collections.abc import Mapping

import numpy as np
from jaxtyping import Float

from hmp_jax._internal.errors import UserError, require
from hmp_jax.motion.clip import Clip
from hmp_jax.motion.layouts import LAYOUTS, get_layout_skeleton
from hmp_jax.motion.vectors import compute_lengths
from hmp_jax.retargeting.depth import require_depth
from hmp_jax.retargeting.fixed_root import is_root_fixed
from hmp_jax.retargeting.floor_plane import refine_up
from hmp_jax.retargeting.humanoid import Retargeting, RigFrames, make_canonical_transform
from hmp_jax.retargeting.limb_inference import LimbInference
from hmp_jax.retargeting.matching import (
    LIMBS,
    SIDES,
    Match,
    find_joints,
    find_parts,
    has_limb,
    select_body,
)
from hmp_jax.retargeting.proportions import find_human_layouts
from hmp_jax.retargeting.rotation_fitting import fit_channels
from hmp_jax.retargeting.up_axis import Direction, find_up

_MAX_UP_POSE_COUNT = 300  # poses from which up is estimated; more take proportionally longer
_MAX_FRAME_COUNT = 2000  # longer clips are subsampled to find missing joints
# Relative to the most often observed joint. A higher fraction drops more intermittent markers.
_MIN_OBSERVED_FRACTION = 0.1


def resolve_joint_names(clip: Clip, overrides: Mapping[str, str] | None = None) -> Clip:
    """Returns `clip` with joints that the humanoid can be matched to.

    Numbered joints get the names of the layout that fits them. The End Sites of a BVH file that
    serve as wrists or ankles are appended as joints.
    """
    # The other overrides may name a layout's joints or End Sites, as `check` prints them.
    overrides = _select_known_overrides(clip, overrides or {})
    if (
        not any(overrides.values())
        and _has_numbered_joints(clip)
        and (layout := _detect_layout(clip))
    ):
        skeleton = get_layout_skeleton(layout)
        return dataclasses.replace(clip, joint_names=skeleton.names, parents=skeleton.parents)
    if not (animation := clip.animation):
        return clip
    match = find_parts(clip.skeleton, overrides)
    end_site_parents = [
        joint
        for side in SIDES
        for _, middle, end in LIMBS.values()
        for joint in match.get(f"{side}_{middle}", ())
        if f"{side}_{end}" not in match and joint in animation.rig.end_sites
    ]
    if not end_site_parents:
        return clip
    rig = animation.rig.with_end_site_joints(end_site_parents)
    return dataclasses.replace(
        clip,
        positions=rig.compute_positions(animation.values),
        joint_names=rig.skeleton.names,
        parents=rig.skeleton.parents,
        animation=animation._replace(rig=rig),
    )


def restore_source_joints(
    future: Clip, resolved_clip: Clip, source_clip: Clip, observed_count: int | None = None
) -> Clip:
    """Returns `future` with the joints, names and file conventions of `source_clip`.

    Args:
        future: a forecast of `resolved_clip`.
        resolved_clip: the result of `resolve_joint_names(source_clip)`.
        source_clip: the user's clip.
        observed_count: the number of frames that precede the forecast; all by default.
    """
    joint_count = len(source_clip.joint_names)
    has_end_sites = len(resolved_clip.joint_names) > joint_count
    animation = None
    if source_clip.animation and resolved_clip.animation and has_end_sites:
        # Only the End Sites determine the last bones' rotations, so fit before removing them.
        past_values = resolved_clip.animation.values[:observed_count]
        rig = resolved_clip.animation.rig
        values = fit_channels(rig, future.positions, past_values, future.fps)
        animation = source_clip.animation._replace(values=values)
    return Clip.from_trusted_fields(
        future.positions[:, :joint_count],
        source_clip.joint_names,
        source_clip.fps,
        source_clip.skeleton.parents,
        None if future.radii is None else future.radii[:, :joint_count],
        animation,
        source_clip.unit_mm,
        source_clip.style,
    )


def find_missing_joints(clip: Clip, seconds: float = math.inf) -> frozenset[int]:
    """Returns the joints that are missing in the last frame and nearly all of the last `seconds`.

    Labs remove some markers after calibration, and a desk occludes the legs from a tracker.
    """
    if clip.animation or not len(clip.positions):
        return frozenset()
    frames = clip.positions[-round(min(seconds * clip.fps, len(clip.positions))) :]
    newest_first = frames[:: -(len(frames) // _MAX_FRAME_COUNT + 1)]
    is_observed = compute_lengths(newest_first) > 0
    counts = is_observed.sum(0)
    is_missing = (counts < _MIN_OBSERVED_FRACTION * counts.max()) & ~is_observed[0]
    # A joint without a side may be a root, for which the origin is a valid position.
    is_centred_root = ~frames[-1].any(-1) & ~np.array(clip.skeleton.sides, bool)
    return frozenset(np.flatnonzero(is_missing & ~is_centred_root).tolist())


def make_retargeting(clip: Clip, overrides: Mapping[str, str] | None = None) -> Retargeting:
    """Matches the humanoid to a result of `resolve_joint_names`, avoiding missing joints.

    It requires a complete limb: a trunk alone is forecast, but shows no reliable unit or up.
    """
    return Retargeting(
        clip.skeleton, select_body(_find_clip_parts(clip, overrides), needs_limb=True)
    )


def _find_clip_parts(clip: Clip, overrides: Mapping[str, str] | None = None) -> Match:
    """Returns the parts that the clip's names and geometry identify. They may form no body."""
    inference = LimbInference(clip.skeleton, overrides, find_missing_joints(clip))
    return inference.find_parts(clip.positions)


def mark_clip_gaps(clip: Clip, rig: Retargeting) -> RigFrames:
    """Returns the clip's positions with NaN where a tracker marked a gap with (0, 0, 0)."""
    if clip.animation:
        return clip.positions
    has_moved = (np.abs(clip.positions) > 0).any((0, 2))
    return rig.replace_zeros_with_nan(clip.positions, has_moved)


def estimate_up(
    rig: Retargeting,
    frames: RigFrames,
    leg_length: float,
    declared_up: Direction | None = None,
    refine: bool = True,
) -> Direction | None:
    """Returns `declared_up`, or else an estimate; None if no frame has the complete body.

    Without `refine`, a tilt of under about 10 degrees is rounded to a coordinate axis.

    Raises:
        UserError: if the points are 2D or image coordinates.
    """
    frames = frames[:: len(frames) // (10 * _MAX_UP_POSE_COUNT) + 1]
    body = rig.extract_body(frames)
    indices = np.flatnonzero(np.isfinite(body[:, ~rig.absent]).all((1, 2)))
    if not len(indices) or not leg_length > 0:
        return declared_up
    indices = indices[:: -(len(indices) // _MAX_UP_POSE_COUNT + 1)][::-1]
    body = body[indices] / leg_length
    require_depth(body, rig.skeleton)
    if declared_up is not None:
        return declared_up
    has_floor = not is_root_fixed(frames[indices] / leg_length, body)
    up = find_up(body, has_floor)
    return refine_up(body, up) if refine and has_floor else up


def estimate_clip_transform(
    rig: Retargeting, frames: RigFrames, up: Direction | None = None, refine: bool = True
) -> Float[np.ndarray, "3 3"]:
    """Returns the canonical transform of a recording. `up` and `refine` go to `estimate_up`."""
    totals = rig.sum_body_statistics(frames)
    leg_length = totals[0, 0] / max(totals[1, 0], 1)
    return make_canonical_transform(totals, estimate_up(rig, frames, leg_length, up, refine))


def _select_known_overrides(clip: Clip, overrides: Mapping[str, str]) -> dict[str, str]:
    """Returns the `overrides` that are empty, or name only joints that `clip` has."""
    known_overrides = {}
    for part, text in overrides.items():
        with contextlib.suppress(UserError):
            if not text or find_joints(clip.skeleton, text):
                known_overrides[part] = text
    return known_overrides


def _has_numbered_joints(clip: Clip) -> bool:
    patterns = {re.sub(r"\d+", "#", name) for name in clip.joint_names}
    return len(clip.joint_names) > 1 and len(patterns) == 1 and "#" in patterns.pop()


def _detect_layout(clip: Clip) -> str | None:
    """Returns the one layout that fits, or None if none does and geometry finds a body."""
    layouts = find_human_layouts(clip.positions[(abs(clip.positions) > 0).any((1, 2))])
    if not layouts and has_limb(_find_clip_parts(clip)):
        return None
    require(
        len(layouts) == 1,
        f"The {len(clip.joint_names)} joints are only numbered, and their proportions fit "
        f"{len(layouts)} known layouts; expected 1. Set --layout, or data.layout for training "
        f"({', '.join(layouts or LAYOUTS)}), or name them with --match left_knee=NAME.",
    )
    return layouts[0]
