"""Per-window metrics. `docs/protocols.md` defines them."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmp_jax.motion.dct import make_dct_matrix
from hmp_jax.motion.geometry import length
from hmp_jax.motion.skeleton import Skeleton

Frames = Float[Array, "batch frame joint 3"]
Curves = Float[Array, "batch frame"]
_FEATURE_COEFFICIENT_COUNT = 3
_MIN_BONE_LENGTH_MM = 1  # a shorter bone connects two copies of one joint


def compute_jerk(frames: Frames, fps: float) -> Curves:
    """Returns fps^3 |x[t+3] - 3 x[t+2] + 3 x[t+1] - x[t]| in m/s^3, averaged over joints."""
    return length(jnp.diff(frames, 3, axis=1)).mean(-1) * fps**3 / 1000


def compute_bone_drift(predicted: Frames, target: Frames, skeleton: Skeleton) -> Curves:
    """Returns the mean absolute bone-length error, excluding zero-length bones."""
    parents, children = skeleton.bones.T
    predicted_lengths, target_lengths = (
        length(poses[:, :, children] - poses[:, :, parents]) for poses in (predicted, target)
    )
    mask = target_lengths > _MIN_BONE_LENGTH_MM
    errors = jnp.abs(predicted_lengths - target_lengths) * mask
    return errors.sum(-1) / jnp.maximum(mask.sum(-1), 1)


def compute_window_metrics(
    predicted: Frames,
    target: Frames,
    last_pose: Float[Array, "batch joint 3"],
    skeleton: Skeleton,
    fps: float,
) -> dict[str, Curves]:
    errors = length(predicted - target)
    zero_velocity = jnp.broadcast_to(last_pose[:, None], target.shape)
    sources = {"forecast": predicted, "truth": target, "zero_velocity": zero_velocity}
    return {
        "mpjpe": errors.mean(-1),
        "mpjpe_modelled": errors[..., skeleton.modelled].mean(-1),
        "mpjpe_zero_velocity": length(zero_velocity - target).mean(-1),
        "bone_drift": compute_bone_drift(predicted, target, skeleton),
        **{
            f"jitter/{quantity}/{source}": compute_jerk(frames - origin, fps)
            for quantity, origin in (("positions", 0), ("errors", target))
            for source, frames in sources.items()
        },
    }


def compute_motion_features(
    frames: Frames, last_pose: Float[Array | np.ndarray, "batch joint 3"]
) -> Float[Array, "batch feature"]:
    """Returns the lowest DCT coefficients of the displacement from `last_pose`, in metres."""
    basis = make_dct_matrix(frames.shape[1], _FEATURE_COEFFICIENT_COUNT)
    displacements = (frames - last_pose[:, None]) / 1000
    coefficients = jnp.einsum("kt,btjc->bkjc", basis, displacements, precision="highest")
    return coefficients.reshape(len(frames), -1)


def compute_frechet_distance(
    first: Float[np.ndarray, "sample feature"], second: Float[np.ndarray, "sample feature"]
) -> float:
    """Returns |m1 - m2|^2 + tr(C1 + C2 - 2 (C1 C2)^(1/2)) of Gaussians fitted to two samples."""
    samples = [x.astype(np.float64) for x in (first, second)]
    # With C = R^T R, the trace of the matrix square root is the nuclear norm of R1 R2^T.
    r1, r2 = (
        np.asarray(np.linalg.qr((x - x.mean(0)) / np.sqrt(max(len(x) - 1, 1)), mode="r"))
        for x in samples
    )
    mean_term = ((samples[0].mean(0) - samples[1].mean(0)) ** 2).sum()
    cross_term = np.linalg.norm(r1 @ r2.T, "nuc")
    return float(mean_term + (r1 * r1).sum() + (r2 * r2).sum() - 2 * cross_term)
