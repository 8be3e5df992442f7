"""Validation of a joint order against the limb proportions of a human body."""

import functools
import math
import statistics
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hmp_jax._internal.errors import UserError
from hmp_jax.motion.layouts import LAYOUTS, get_layout_skeleton
from hmp_jax.motion.vectors import compute_lengths
from hmp_jax.retargeting.humanoid import (
    ANKLES,
    CHEST,
    ELBOWS,
    HIPS,
    HUMANOID,
    KNEES,
    PARENTS,
    SHOULDERS,
    WRISTS,
    BodyFrames,
    Retargeting,
    RigFrames,
)
from hmp_jax.retargeting.matching import match_humanoid

# The joints at which a limb bone ends, and its typical length in leg lengths.
_LIMB_BONES = ((KNEES, 0.5), (ANKLES, 0.5), (ELBOWS, 0.35), (WRISTS, 0.28))
# The joints at which a bone ends, and its minimum and maximum length in leg lengths.
_HUMAN_RANGES = (
    (KNEES, 0.4, 0.6), (ANKLES, 0.4, 0.6), (ELBOWS, 0.22, 0.48), (WRISTS, 0.17, 0.42),
    (HIPS, 0.05, 0.25), (SHOULDERS, 0.12, 0.35), ([CHEST], 0.35, 0.9),
)  # fmt: skip
# Asymmetry is about 0.01 in optical capture, and reaches 0.12 in 0.3 s of a video tracker's output.
_TYPICAL_ASYMMETRY = 0.06
_MAX_ASYMMETRY = 0.15
_MIN_FRAME_COUNT = 10  # for `_MAX_ASYMMETRY` to apply: in fewer, noise does not average out
_MAX_FRAME_COUNT = 200
# Above this mismatch, other layouts are tried. Wrong orders score from 0.28, and most people 0.1.
_SUSPECT_MISMATCH = 0.2
# Another layout is the true one at this fraction of the mismatch. A larger fraction detects more
# wrong orders in noisy data, and risks rejecting unusual bodies.
_BETTER_FIT_RATIO = 0.6


class LimbFit(NamedTuple):
    """How much the limb bones differ from a human's. Both values are 0 for a typical adult."""

    asymmetry: float  # mean of |left - right| / (left + right)
    disproportion: float  # mean absolute log ratio to the typical lengths, at the best scale

    @property
    def mismatch(self) -> float:
        return self.asymmetry + self.disproportion


def measure_bones(body: BodyFrames) -> Float[np.ndarray, " 17"]:
    """Returns the median length of the bone that ends at each joint; NaN if never observed."""
    bone_lengths = np.sort(compute_lengths(body - body[:, PARENTS]), axis=0)  # NaN sorts last
    observed_counts = np.isfinite(bone_lengths).sum(0)
    return bone_lengths[observed_counts // 2, np.arange(len(PARENTS))]


def measure_limb_fit(bone_lengths: Float[np.ndarray, " 17"]) -> LimbFit:
    """Compares the limbs with a human's. Bones of zero or NaN length count as absent."""
    values = bone_lengths.tolist()  # for eight numbers, Python is faster than NumPy
    asymmetries = []
    log_scales = []
    for joints, typical_length in _LIMB_BONES:
        pair = [values[joint] for joint in joints if 0 < values[joint] < math.inf]
        log_scales += [math.log(length / typical_length) for length in pair]
        if len(pair) == 2:
            asymmetries.append(abs(pair[0] - pair[1]) / sum(pair))
    if not asymmetries:
        return LimbFit(0.0, 0.0)
    scale = statistics.median(log_scales)
    deviations = [abs(log_scale - scale) for log_scale in log_scales]
    return LimbFit(statistics.fmean(asymmetries), statistics.fmean(deviations))


def has_asymmetric_limbs(frames: RigFrames, rig: Retargeting) -> bool:
    """Returns whether left and right differ by more than `require_plausible_layout` accepts."""
    return measure_limb_fit(measure_bones(rig.extract_body(frames))).asymmetry > _MAX_ASYMMETRY


def require_plausible_layout(frames: RigFrames, rig: Retargeting | None = None) -> None:
    """Rejects joints that are in another order than their names declare.

    Unusual proportions alone, as of a child or a cartoon character, are accepted.

    Args:
        frames: poses, with NaN for missing joints.
        rig: maps them to the humanoid; None if they are the humanoid's joints already.

    Raises:
        UserError: if a known layout fits much better, or the limbs are too asymmetric for a body.
    """
    if not len(frames):
        return
    frames = frames[:: len(frames) // _MAX_FRAME_COUNT + 1]
    fit = measure_limb_fit(measure_bones(rig.extract_body(frames) if rig else frames))
    is_asymmetric = fit.asymmetry > _MAX_ASYMMETRY and len(frames) >= _MIN_FRAME_COUNT
    if fit.mismatch < _SUSPECT_MISMATCH and not is_asymmetric:
        return
    better_layouts = [
        layout
        for layout, bone_lengths in _measure_layouts(frames).items()
        if (bone_lengths[KNEES + ANKLES + ELBOWS + WRISTS] > 0).all()
        and measure_limb_fit(bone_lengths).mismatch < _BETTER_FIT_RATIO * fit.mismatch
    ]
    if not better_layouts and not is_asymmetric:
        return
    if rig is None:
        advice = (
            f"An array must have the model's joint_names: {', '.join(HUMANOID.names)}. For another "
            "order, call forecast(Clip.from_layout(positions, layout, fps))."
        )
    else:
        advice = "Check the layout, or the joint names and the match."
    if better_layouts:
        advice = f"The data fits layout {better_layouts[0]}. {advice}"
    raise UserError(
        "The joint order does not fit a human body: left and right limb bones differ in length by "
        f"{2 * fit.asymmetry:.0%}, and deviate from human proportions by {fit.disproportion:.0%}. "
        + advice
    )


def find_human_layouts(frames: RigFrames) -> list[str]:
    """Returns the known layouts under which all bones of the `frames` have human proportions."""
    if not len(frames):
        return []
    frames = frames[:: len(frames) // _MAX_FRAME_COUNT + 1]
    layouts = []
    for layout, bone_lengths in _measure_layouts(frames).items():
        leg_length = bone_lengths[KNEES + ANKLES].sum() / 2
        if measure_limb_fit(bone_lengths).asymmetry < _TYPICAL_ASYMMETRY and all(
            minimum * leg_length < bone_lengths[joint] < maximum * leg_length
            for joints, minimum, maximum in _HUMAN_RANGES
            for joint in joints
        ):
            layouts.append(layout)
    return layouts


@functools.cache
def get_layout_rig(layout: str, joint_count: int) -> Retargeting:
    """Returns the mapping from a known layout to the humanoid."""
    skeleton = get_layout_skeleton(layout, joint_count)
    return Retargeting(skeleton, match_humanoid(skeleton))


@functools.cache
def _get_layout_rigs(joint_count: int) -> dict[str, Retargeting]:
    """Returns the rig of each known layout that has `joint_count` joints."""
    return {
        layout: get_layout_rig(layout, joint_count)
        for layout in LAYOUTS
        if len(get_layout_skeleton(layout)) == joint_count
    }


def _measure_layouts(frames: RigFrames) -> dict[str, Float[np.ndarray, " 17"]]:
    """Returns `measure_bones` under each known layout that has the joint count of `frames`."""
    joint_count = frames.shape[1]
    return {
        layout: measure_bones(
            rig.extract_body(rig.replace_zeros_with_nan(frames, np.zeros(joint_count, bool)))
        )
        for layout, rig in _get_layout_rigs(joint_count).items()
    }
