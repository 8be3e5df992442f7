"""Writing BVH files: the channel values that give a clip's positions on its rig."""

import re

import numpy as np

from hmp_jax._internal.errors import UserError, require
from hmp_jax.formats.bvh import format_bvh, format_rows, parse_bvh, parse_fps
from hmp_jax.formats.text_encoding import restore_encoding
from hmp_jax.motion.clip import Animation, Clip
from hmp_jax.motion.rig import ChannelValues, Positions, Rig
from hmp_jax.motion.vectors import compute_lengths
from hmp_jax.retargeting.rotation_fitting import fit_channels

# Distances between a clip's positions and those of its channels, as fractions of the body's size.
_ROUNDING_TOLERANCE = 1e-6  # at most, for channels that were read
_FORECAST_TOLERANCE = 0.02  # on average, for channels that were fitted to a forecast
_MAX_SIZE_RATIO = 1.25  # of the clip's bones to the rig's; forecasts stay far below it
_FITTED_DECIMALS = 8


def encode_bvh(clip: Clip, after: Clip | None, append: bool) -> bytes:
    previous = _update_animation(after, None) if after and after.animation else None
    require(
        previous or not append,
        "BVH needs a rig, which only a BVH input has, and `after` has none. Write .npz.",
    )
    animation = _update_animation(clip, previous, keep_rig=append)
    if append and after and previous:
        content = _append_rows(after, previous, animation.values).encode()
    else:
        content = format_bvh(animation, animation.values).encode()
    # Keep the source's encoding: the tool that exported the rig looks its joints up by name.
    for candidate in filter(None, (after, clip)):
        has_same_rig = candidate.animation and candidate.animation.hierarchy == animation.hierarchy
        if candidate.source and has_same_rig:
            return restore_encoding(content, candidate.source.content)
    return content


def _append_rows(after: Clip, previous: Animation, new_values: ChannelValues) -> str:
    """Keeps the text of the source file's rows, unless their values were changed."""
    if after.source and after.source.extension == ".bvh":
        source, _, header, rows = parse_bvh("The source of `after`", after.source.content)
        retained_count = len(previous.values)
        is_same_rig = (source.hierarchy, source.frame_time) == (
            previous.hierarchy,
            previous.frame_time,
        )
        if is_same_rig and np.array_equal(source.values[:retained_count], previous.values):
            frames = f"Frames: {retained_count + len(new_values)}"
            header = [re.sub(r"(?i)^\s*Frames\s*:\s*\d+", frames, line) for line in header]
            newline = "\r\n" if re.search(rb"\r\0?\n", after.source.content) else "\n"
            return newline.join([*header, *rows[:retained_count], *format_rows(new_values), ""])
    return format_bvh(previous, np.concatenate([previous.values, new_values]))


def _update_animation(clip: Clip, previous: Animation | None, keep_rig: bool = False) -> Animation:
    """Returns channels for the clip's current positions and rate, which continue `previous`."""
    existing = clip.animation
    if existing and previous and keep_rig and existing.hierarchy != previous.hierarchy:
        existing = None
    animation = existing or previous
    if not animation:
        raise UserError("BVH needs a rig, which only a BVH input has. Write .npz.")
    rig = animation.rig
    positions = _reorder_to_rig(clip, rig)
    if not len(positions):
        values = animation.values[:0]
    elif existing:
        values = _update_values(clip, positions, existing, previous)
    else:
        values = _fit_values(rig, positions, animation.values, clip.fps)
    if not np.isclose(parse_fps(animation.frame_time), clip.fps, 1e-6):
        animation = animation._replace(frame_time=f"{1 / clip.fps:.10f}")
    return animation._replace(values=values)


def _reorder_to_rig(clip: Clip, rig: Rig) -> Positions:
    """Matches joints by name or, if they were renamed, by index."""
    names = rig.skeleton.names
    if set(names) <= set(clip.joint_names) and names != clip.joint_names:
        return clip.positions[:, list(map(clip.joint_names.index, names))]
    require(
        len(names) == len(clip.joint_names),
        f"clip has {len(clip.joint_names)} joints, but its BVH rig has {len(names)}. Write .npz.",
    )
    return clip.positions


def _update_values(
    clip: Clip, positions: Positions, animation: Animation, previous: Animation | None
) -> ChannelValues:
    """Reuses the clip's channels where possible, since positions do not show a bone's twist."""
    rig = animation.rig
    values = animation.values
    rig_positions = rig.compute_positions(values)
    size = np.ptp(rig_positions[0], axis=0).max()
    is_same_length = len(rig_positions) == len(positions)
    if is_same_length:
        errors = compute_lengths(positions - rig_positions)
        is_close = not clip.source and errors.mean() <= _FORECAST_TOLERANCE * size
        if is_close or errors.max() <= _ROUNDING_TOLERANCE * size:
            return values
        translated = values.copy()
        for column, axis in rig.get_channel_axes(0, "position").items():
            translated[:, column] += positions[:, 0, axis] - rig_positions[:, 0, axis]
        if (
            compute_lengths(positions - rig.compute_positions(translated)).max()
            <= _ROUNDING_TOLERANCE * size
        ):
            return translated
    frame_indices = {pose.tobytes(): index for index, pose in enumerate(rig_positions)}
    selected = [frame_indices.get(pose.tobytes(), -1) for pose in positions]
    if min(selected) >= 0:
        return values[selected]
    # Reversed, so that the fit starts from the first frame and still sees which channels move.
    is_continued = previous and previous.hierarchy == animation.hierarchy
    previous_values = previous.values if previous and is_continued else values[::-1]
    fitted = _fit_values(rig, positions, previous_values, clip.fps)
    if is_same_length:
        leaves = set(range(len(rig.skeleton))) - set(rig.skeleton.parents)
        columns = [column for joint in leaves for column in rig.get_channel_axes(joint, "rotation")]
        fitted[:, columns] = values[:, columns]
    return fitted


def _fit_values(
    rig: Rig, positions: Positions, previous_values: ChannelValues, fps: float
) -> ChannelValues:
    require(len(previous_values), "BVH needs a pose to continue from, but `after` has no frames.")
    require(
        not np.isnan(positions).any(),
        "BVH cannot store missing joints, but clip.positions contains NaN. Write .npz.",
    )
    parents, children = rig.skeleton.bones.T
    clip_size, rig_size = (
        compute_lengths(frames[:, children] - frames[:, parents]).mean(0)
        for frames in (positions, rig.compute_positions(previous_values[-1:]))
    )
    # The median ignores a bone that position channels stretch, as from a fixed root to the hips.
    ratios = clip_size[rig_size > 0] / rig_size[rig_size > 0]
    ratio = np.median(ratios) if len(ratios) else 1
    require(
        1 / _MAX_SIZE_RATIO < ratio < _MAX_SIZE_RATIO,
        f"The bones in clip.positions are {ratio:.3g} times as long as those of the BVH rig, which "
        "cannot be rescaled. Give positions in the rig's unit, or write another format.",
    )
    return fit_channels(rig, positions, previous_values, fps).round(_FITTED_DECIMALS)
