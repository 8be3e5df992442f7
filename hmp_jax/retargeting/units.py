"""The length unit of a clip, checked against the size of the body in it."""

from hmp_jax._internal.errors import UserError
from hmp_jax.motion.clip import Clip
from hmp_jax.retargeting.humanoid import LEG_MM
from hmp_jax.retargeting.layout_detection import (
    make_retargeting,
    mark_clip_gaps,
    resolve_joint_names,
)

UNITS_MM = {"mm": 1.0, "cm": 10.0, "m": 1000.0}
# Thigh plus shin in mm, from a newborn's to above the tallest adult's. The range spans a factor of
# 10, so that exactly one of mm and cm fits.
_HUMAN_LEG_MM = (150.0, 1500.0)
# Without a declared unit the range is narrower, since animation files use arbitrary units.
_ADULT_LEG_MM = (LEG_MM / 1.35, LEG_MM * 1.35)


def resolve_unit_mm(declared_unit_mm: float | None, leg_length: float) -> float:
    """Returns the millimetres per unit of a body whose thigh plus shin is `leg_length` units.

    That is `declared_unit_mm` if a person can have such legs, else the one of mm, cm and m that
    fits, else the unit that gives legs of `LEG_MM`.
    """
    minimum, maximum = _HUMAN_LEG_MM if declared_unit_mm else _ADULT_LEG_MM
    for unit_mm in (declared_unit_mm, *UNITS_MM.values()):
        if unit_mm and minimum < leg_length * unit_mm < maximum:
            return unit_mm
    return LEG_MM / leg_length


def estimate_unit_mm(clip: Clip) -> float | None:
    """Returns `resolve_unit_mm` for the clip's body, or `clip.unit_mm` if it shows no humanoid."""
    try:
        clip = resolve_joint_names(clip)
        rig = make_retargeting(clip)
    except UserError:
        return clip.unit_mm
    totals, counts = rig.sum_body_statistics(mark_clip_gaps(clip, rig))
    if not totals[0] > 0:
        return clip.unit_mm
    return resolve_unit_mm(clip.unit_mm, float(totals[0] / counts[0]))
