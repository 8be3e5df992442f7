"""The unit and screen axes that an output file declares, checked against the body in the clip."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hmp_jax._internal.errors import UserError
from hmp_jax.formats.captures import UNITS_MM
from hmp_jax.motion.clip import Clip, FileStyle
from hmp_jax.retargeting.humanoid import LEG_MM, make_canonical_transform
from hmp_jax.retargeting.layout_detection import (
    make_retargeting,
    mark_clip_gaps,
    resolve_joint_names,
)
from hmp_jax.retargeting.units import resolve_unit_mm

_SAMPLED_FRAME_COUNT = 50  # for the leg length; more frames cost time and change it little
# Legs in mm for which an undeclared unit is read as mm, cm or m. A lower minimum would accept
# children under four, but also misread an adult in inches as a child in cm.
_STANDARD_UNIT_LEG_RANGE = (400.0, 1250.0)
# POINT:X_SCREEN for each POINT:Y_SCREEN, which is the up axis.
_X_SCREEN = {"X": "+Y", "Y": "+X", "Z": "+X"}


def _estimate_canonical_transform(clip: Clip) -> Float[np.ndarray, "3 3"] | None:
    """Returns the matrix to Y-up millimetres for legs of `LEG_MM`, or None without a humanoid."""
    frames = slice(None, None, len(clip.positions) // _SAMPLED_FRAME_COUNT + 1)
    animation = clip.animation
    if animation:
        animation = animation._replace(values=animation.values[frames])
    sample = dataclasses.replace(clip, positions=clip.positions[frames], animation=animation)
    try:
        sample = resolve_joint_names(sample)
        retargeting = make_retargeting(sample)
        return make_canonical_transform(
            retargeting.sum_body_statistics(mark_clip_gaps(sample, retargeting))
        )
    except UserError:
        return None


def _infer_unit(declared_mm: float | None, leg_length: float) -> float:
    """Prefers a standard unit to `resolve_unit_mm`'s, so that a child is not scaled to an adult."""
    minimum, maximum = _STANDARD_UNIT_LEG_RANGE
    units = (UNITS_MM[name] for name in ("mm", "cm", "m"))
    standard_mm = next((mm for mm in units if minimum < mm * leg_length < maximum), None)
    return resolve_unit_mm(declared_mm or standard_mm, leg_length)


def _mark_gaps(clip: Clip) -> Clip:
    """Replaces a tracker's (0, 0, 0) for a missing joint with NaN."""
    if clip.positions.any(-1).all():
        return clip
    try:
        positions = mark_clip_gaps(clip, make_retargeting(resolve_joint_names(clip)))
    except UserError:
        return clip
    return dataclasses.replace(clip, positions=positions)


def apply_conventions(clips: Sequence[Clip], declares_unit: bool) -> list[Clip]:
    """Returns `clips` with the unit and screen axes that suit the body in the first of them.

    Args:
        clips: everything that goes into one file, in one unit.
        declares_unit: whether the format must name a unit. If it has no name for the clips'
            unit, such as that of most BVH files, the positions are converted to millimetres.
            These formats also have a notation for gaps, so gaps become NaN.
    """
    unit_mm = next((clip.unit_mm for clip in clips if clip.unit_mm), None)
    if not (unit_mm or declares_unit) or not clips[0].positions.size:
        return list(clips)
    if declares_unit and not any(clip.animation for clip in clips):
        clips = list(map(_mark_gaps, clips))
    screen_axes: tuple[str, ...] = ()
    if (matrix := _estimate_canonical_transform(clips[0])) is not None:
        unit_mm = _infer_unit(unit_mm, LEG_MM / float(np.linalg.norm(matrix[0])))
        up = matrix[:, 1]
        axis = "XYZ"[np.abs(up).argmax()]
        screen_axes = (_X_SCREEN[axis], ("+" if up.sum() > 0 else "-") + axis)

    def convert_clip(clip: Clip) -> Clip:
        if not declares_unit:
            return dataclasses.replace(clip, unit_mm=unit_mm)
        style = clip.style or FileStyle()
        style = style._replace(screen_axes=style.screen_axes or screen_axes)
        clip = dataclasses.replace(clip, unit_mm=unit_mm, style=style)
        is_named = unit_mm in UNITS_MM.values()
        return clip.convert_unit(unit_mm, 1.0) if unit_mm and not is_named else clip

    return list(map(convert_clip, clips))
