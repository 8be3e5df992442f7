"""Conversion of a model's forecast to offsets of a caller's joints.

These functions take one window, as NumPy or JAX arrays. A single forecast runs them in NumPy.
Streams, crowds and `forecast_along` compile them.
"""

import dataclasses
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hmp_jax.forecasting.output_resampling import OutputResampler
from hmp_jax.motion.vectors import dot
from hmp_jax.retargeting.fixed_root import FixedRoot
from hmp_jax.retargeting.joint_attachment import Anchors, JointAttachment

# An attached joint's radius grows by its distance from its anchor, up to `_MAX_LEVER_MM`, over
# `_LEVER_SCALE_MM`. A smaller scale, or a larger `_NOISE_FACTOR`, covers more with wider radii.
_MAX_LEVER_MM = 400.0
_LEVER_SCALE_MM = 1000.0
_NOISE_FACTOR = 3.0  # standard deviations of the tracker's noise, added in quadrature


class RigFit(NamedTuple):
    """The parameters that map a rig to the humanoid at one time."""

    axes: Float[np.ndarray, "3 3"]  # from the rig's row vectors to the model's axes
    scale: Float[np.ndarray, ""]  # mm per unit of the rig
    anchors: Anchors
    fixed_root: FixedRoot
    noise_mm: Float[np.ndarray, ""]


class RigObservation(NamedTuple):
    """The end of a window in the rig's axes, and in mm from the last position of the pelvis."""

    rig_frames: Float[np.ndarray, "frame joint 3"]
    humanoid_pose: Float[np.ndarray, "17 3"]
    fit: RigFit


@dataclasses.dataclass(frozen=True)
class InverseRetargeting:
    """Maps a humanoid forecast to a rig. It is hashable, so equal rigs share a compilation."""

    attachment: JointAttachment

    def __call__(
        self,
        resampler: OutputResampler,
        observation: RigObservation,
        future: Float[np.ndarray, "*sample frame 17 3"],
        radii: Float[np.ndarray, "frame 17"] | None,
    ) -> tuple[Float[np.ndarray, "*sample new joint 3"], Float[np.ndarray, "new joint"] | None]:
        """Returns offsets from the last observed pose, and their radii, in the rig's unit."""
        past, last_pose, fit = observation
        xp = future.__array_namespace__()
        future = dot(future[..., None, :], fit.axes)[..., 0]
        offsets = self.attachment.propagate_motion(
            past, last_pose, future, fit.anchors, fit.fixed_root
        )
        offsets = resampler.resample_offsets(offsets)
        offsets = self.attachment.restore_bone_lengths(past, offsets, fit.fixed_root) / fit.scale
        if radii is None:
            return offsets, None
        # An attached joint also has the error of its anchor's rotation, and the last frame's noise.
        levers = past[-1] - last_pose[fit.anchors]
        lever_mm = dot(levers, levers)[:, 0] ** 0.5
        radii = radii[:, fit.anchors] * (1 + xp.minimum(lever_mm, _MAX_LEVER_MM) / _LEVER_SCALE_MM)
        radii = (radii**2 + (_NOISE_FACTOR * fit.noise_mm) ** 2) ** 0.5 / fit.scale
        # A point without an anchor has no radius. Nor has a distant point of a partial body, which
        # may belong to an unmatched limb.
        is_distant = (lever_mm > _MAX_LEVER_MM) & self.attachment.rig.absent.any()
        radii = xp.where((fit.anchors < 0) | is_distant, np.nan, radii)
        return offsets, resampler.resample_radii(radii)


def compute_native_offsets[T: Any](
    resampler: OutputResampler,
    observation: tuple[Float[T, "joint 3"], Int[T, " joint"]],
    future: Float[T, "*sample frame joint 3"],
    radii: Float[T, "frame joint"] | None,
) -> tuple[Float[T, "*sample new joint 3"], Float[T, "new joint"] | None]:
    """Returns what `InverseRetargeting` does, for a rig with the model's joints in any order."""
    last_pose, joint_order = observation
    offsets = resampler.resample_offsets((future - last_pose)[..., joint_order, :])
    return offsets, None if radii is None else resampler.resample_radii(radii[:, joint_order])
