"""Conversion from a caller's rig to the joints, unit and axes that a model was trained on."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from hmp_jax._internal.errors import UserError, require, require_choice
from hmp_jax.data.dataset import Description
from hmp_jax.forecasting.inverse_retargeting import (
    InverseRetargeting,
    RigFit,
    RigObservation,
    compute_native_offsets,
)
from hmp_jax.forecasting.rollout import InferenceSpec
from hmp_jax.motion.resampling import estimate_noise_std
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.retargeting.fixed_root import detect_fixed_root
from hmp_jax.retargeting.humanoid import LEG_MM, PELVIS, Retargeting
from hmp_jax.retargeting.joint_attachment import JointAttachment
from hmp_jax.retargeting.limb_inference import LimbInference
from hmp_jax.retargeting.matching import list_missing_parts, select_body
from hmp_jax.retargeting.up_axis import parse_up
from hmp_jax.streaming.body_estimator import BodyEstimator
from hmp_jax.streaming.body_shifts import Frames

Pasts = Float[np.ndarray, "*batch frame joint 3"]
# The frames that show a rig's bone lengths, static points and noise. More average noise away, and
# follow a change later.
_RECENT_FRAMES = slice(-10, None)
_MAX_CONSTANT_JOINT_MOTION = 1e-3  # of the pose's extent; allows for rounding in a file


class HumanoidAdapter:
    """Adapts any humanoid rig. Its size and axes are estimated from the observed frames.

    Attributes:
        match: the rig's joint names for each matched body part, also of an incomplete limb.
        has_candidates: whether recorded frames could identify further or better parts.
        required_joints: the joints without which there is no forecast.
        attached_joints: the matched joints and their descendants.
        to_rig: converts a forecast to offsets of the rig's joints.
    """

    def __init__(
        self,
        skeleton: Skeleton,
        match: Mapping[str, str] | None,
        up: str | None,
        hidden_joints: frozenset[int] = frozenset(),
        frames: Frames | None = None,
    ) -> None:
        """`frames` are recorded poses, whose geometry identifies the limbs that names do not."""
        declared_up = parse_up(up)
        inference = LimbInference(skeleton, match, hidden_joints)
        parts = inference.find_parts(frames)
        retargeting = Retargeting(skeleton, select_body(parts))
        attachment = JointAttachment(retargeting)
        matched_joints = {joint for joints in retargeting.match.values() for joint in joints}
        self.skeleton = skeleton
        self.to_rig = InverseRetargeting(attachment)
        self.match = {
            part: " + ".join(skeleton.names[joint] for joint in joints)
            for part, joints in parts.items()
        }
        self.has_candidates = inference.has_candidates
        self.required_joints = retargeting.required_joints
        self.attached_joints = [
            joint
            for joint in range(len(skeleton))
            if matched_joints & {joint, *skeleton.iter_ancestors(joint)}
        ]
        self._retargeting = retargeting
        self._attachment = attachment
        self._is_partial = retargeting.absent.any()
        self._estimator = BodyEstimator(attachment, declared_up)

    def mark_gaps(self, frames: Frames, has_moved: Bool[np.ndarray, " joint"]) -> Frames:
        if frames.all():
            return frames
        return self._retargeting.replace_zeros_with_nan(frames, has_moved)

    def observe_stream(self, frames: Frames, is_reset: bool) -> None:
        self._estimator.observe_stream(frames, is_reset)

    def observe_clip(self, frames: Frames, past: Frames) -> None:
        self._estimator.observe_clip(frames, past)

    def fit_rig(self, past: Frames) -> RigFit:
        """Returns the parameters that convert `past`, and the next few windows, for the model."""
        transform, marker_anchors = self._estimator.estimate_body(past)
        attachment = self._attachment
        body_with_nan = attachment.rig.extract_body(past)
        body = body_with_nan[:, attachment.rig.substitute_indices]
        scale = math.hypot(*transform[0].tolist())
        if marker_anchors is None:
            anchors = attachment.attach_to_nearest_joints(past[-1], body_with_nan[-1])
        else:
            anchors = attachment.attach_moving_points(marker_anchors, past, body, LEG_MM / scale)
        noise = estimate_noise_std(past[_RECENT_FRAMES, self.required_joints])
        return RigFit(
            transform / scale,
            np.array(scale),
            anchors,
            detect_fixed_root(past, body, transform),
            np.array(noise * scale),
        )

    def to_model(self, fit: RigFit, past: Pasts) -> tuple[Pasts, RigObservation]:
        """Returns the inputs of the model and of `to_rig`. `fit` has the batch axes of `past`."""
        body = self._retargeting.extract_body(past.reshape(-1, *past.shape[-2:]))
        if self._is_partial:
            body = body[:, self._retargeting.substitute_indices]
        body = body.reshape(*past.shape[:-2], -1, 3)
        # Subtracted in float64, since float32 would round positions far from the origin.
        origin = body[..., -1:, PELVIS, None, :]
        scale = fit.scale[..., None, None, None]
        body = (body - origin) * scale
        rig_frames = (past[..., _RECENT_FRAMES, :, :] - origin) * scale
        observation = RigObservation(rig_frames, body[..., -1, :, :], fit)
        if fit.fixed_root.projection.any():  # fix it exactly at the pelvis, as in training
            body = body - (body[..., PELVIS, :] @ fit.fixed_root.projection)[..., None, :]
        inputs = (body.reshape(*body.shape[:-3], -1, 3) @ fit.axes).reshape(body.shape)
        return inputs, observation


class NativeAdapter:
    """Adapts a rig with the joints, unit and axes of the training data, in any joint order."""

    def __init__(
        self, skeleton: Skeleton, description: Description, match: Mapping[str, str] | None
    ) -> None:
        overrides = match or {}
        model_skeleton = description.skeleton
        for name in overrides:
            require_choice("joint of the model", name, model_skeleton.names)
        if len(skeleton) <= len(model_skeleton.modelled):
            model_skeleton = model_skeleton.reduced
        self.skeleton = skeleton
        self.match = {name: overrides.get(name, name) for name in model_skeleton.names}
        mismatched_names = sorted(set(self.match.values()) ^ set(skeleton.names))
        require(
            not mismatched_names and len(skeleton) == len(model_skeleton),
            f"This model was trained on the {len(model_skeleton)} joints of {description.name}, "
            f"and the clip's {len(skeleton)} joints differ in {', '.join(mismatched_names[:6])}. "
            "The bundled weights take any humanoid.",
        )
        self.required_joints = [skeleton.names.index(name) for name in self.match.values()]
        self.attached_joints = list[int]()  # the extent of an arbitrary skeleton is unknown
        self.has_candidates = False
        self.to_rig: Callable[..., Any] = compute_native_offsets
        self._is_constant = model_skeleton.source_indices < 0

    def mark_gaps(self, frames: Frames, has_moved: Bool[np.ndarray, " joint"]) -> Frames:
        return frames

    def observe_stream(self, frames: Frames, is_reset: bool) -> None:
        pass

    def observe_clip(self, frames: Frames, past: Frames) -> None:
        pass

    def fit_rig(self, past: Frames) -> Int[np.ndarray, " joint"]:
        """Returns the model's index of each of the rig's joints."""
        return np.argsort(self.required_joints)

    def to_model(self, fit: Int[np.ndarray, "*batch joint"], past: Pasts) -> tuple[Pasts, Any]:
        past = past[..., self.required_joints, :]
        last_pose = past[..., -1, :, :]
        displacement = np.ptp(past[..., self._is_constant, :], axis=-3).max(initial=0)
        if not displacement <= _MAX_CONSTANT_JOINT_MOTION * np.ptp(last_pose):
            raise UserError(
                "This model was trained with the root's motion removed, but the clip's root moves "
                f"by {displacement:.3g}."
            )
        return past, (last_pose, fit)


Adapter = HumanoidAdapter | NativeAdapter


def create_adapter(
    spec: InferenceSpec,
    skeleton: Skeleton,
    match: Mapping[str, str] | None,
    up: str | None,
    hidden_joints: frozenset[int],
    frames: Frames | None,
) -> Adapter:
    """Returns the adapter from `skeleton` to the model of `spec`."""
    description = spec.metadata.description
    if not description.humanoid:
        require(
            up is None,
            f"up={up!r} requires a humanoid model. This model takes the axes of "
            f"{description.name}.",
        )
        return NativeAdapter(skeleton, description, match)
    adapter = HumanoidAdapter(skeleton, match, up, hidden_joints, frames)
    missing_parts = ", ".join(list_missing_parts(adapter.match))
    require(
        spec.metadata.config["augment"]["partial"] or not missing_parts,
        f"These weights require a complete body (augment.partial=0), but no joint matches "
        f"{missing_parts}. Name joints with --match, or use the bundled weights.",
    )
    return adapter
