"""Augmentations that simulate other rigs and trackers: missing limbs, a fixed root and drift."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hmp_jax.retargeting.humanoid import (
    ANKLES,
    ELBOWS,
    HIPS,
    KNEES,
    PELVIS,
    SHOULDERS,
    get_substitute_joint_indices,
)

Windows = Float[Array, "batch frame joint 3"]
UniformSamples = Float[Array, " batch"]  # uniform from 0 to 1

_ARMS = [*ELBOWS]
_LEGS = [*KNEES]
# The root joints of the subtrees that may be removed. A repeated entry is twice as likely.
_LIMB_REMOVALS = [
    _ARMS, _ARMS, [*SHOULDERS, 1], [*SHOULDERS, 1], _LEGS, _LEGS, [*HIPS, PELVIS], ELBOWS[:1],
    ELBOWS[1:], KNEES[:1], KNEES[1:], [*ANKLES],
]  # fmt: skip
_NOISE_COUNT = 32  # distinct noise samples per batch; more are more diverse, but slower
_DRIFT_MM = 30.0  # the scale of the strongest drift; more is robust, but costs accuracy
_DRIFT_FRAMES = np.array([1.2, 2.5, 5.0])  # the stds of the temporal smoothing kernels


def gather_joints(windows: Windows, joint_indices: Int[Array, "batch joint"]) -> Windows:
    """Returns `windows[b, :, joint_indices[b]]` for each window `b`."""
    # On a CPU, a matmul is four times as fast as a gather.
    columns = (3 * joint_indices[..., None] + np.arange(3)).reshape(len(joint_indices), -1)
    flat = windows.reshape(*windows.shape[:2], -1)
    selection = jax.nn.one_hot(columns, flat.shape[-1], axis=1)
    return jnp.matmul(flat, selection, precision="highest").reshape(windows.shape)


def sample_shared_normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "batch ..."]:
    """Samples noise that repeats along the batch axis: most is unused, and sampling is slow."""
    noise = jax.random.normal(key, (min(shape[0], _NOISE_COUNT), *shape[1:]))
    return noise[np.arange(shape[0]) % _NOISE_COUNT]


def remove_limbs(windows: Windows, samples: UniformSamples, probability: float) -> Windows:
    """Removes limbs of humanoid windows with `probability`, by collapsing them onto the trunk."""
    joint_indices = np.stack(
        [get_substitute_joint_indices(limb_roots) for limb_roots in (*_LIMB_REMOVALS, [])]
    )
    choice = jnp.minimum(samples / probability * len(_LIMB_REMOVALS), len(_LIMB_REMOVALS)).astype(
        int
    )
    return gather_joints(windows, jnp.asarray(joint_indices)[choice])


def remove_root_motion(
    windows: Windows, samples: UniformSamples, probability: float, up: int
) -> Windows:
    """With `probability`, removes the root's motion, its horizontal part, or its linear trend."""
    root = windows[:, :, :1]
    mode = (3 * samples / probability)[:, None, None, None]
    linear_path = np.linspace(0, 1, windows.shape[1])[:, None, None] * (root[:, -1:] - root[:, :1])
    is_horizontal = np.arange(3) != up
    return windows - jnp.where(
        mode < 2, root * (is_horizontal | (mode < 1)), linear_path * is_horizontal * (mode < 3)
    )


def add_drift(
    key: PRNGKeyArray, windows: Windows, samples: UniformSamples, probability: float
) -> Windows:
    """With `probability`, adds the smooth errors of a depth camera or a pose estimator.

    The errors continue in the future frames, so they are part of the target.
    """
    batch, frames, joints, _ = windows.shape
    knots = np.arange(-4, frames + 4, 2)
    offsets = (np.arange(frames)[:, None] - knots) / _DRIFT_FRAMES[:, None, None]
    kernels = np.exp(-(offsets**2) / 2)
    kernels = (kernels / np.linalg.norm(kernels, axis=-1, keepdims=True)).astype(np.float32)
    normal = sample_shared_normal(key, (batch, len(knots) + 2, joints, 3))
    # Some joints and some directions, such as depth, are tracked far worse than others.
    amplitudes = jnp.exp(0.7 * normal[:, :1, :, :1] + 0.4 * normal[:, :1, :1] - 0.5)
    amplitudes *= _DRIFT_MM * jnp.maximum(1 - samples / probability, 0)[:, None, None, None] ** 1.5
    kernel = jnp.asarray(kernels)[jnp.digitize(normal[:, 1, 0, 0], np.array([-0.43, 0.43]))]
    return windows + amplitudes * jnp.einsum("btk,bkjc->btjc", kernel, normal[:, 2:])


def count_padding_frames(windows: Windows, max_count: int) -> Int[Array, " batch"]:
    """Counts the repeats of each window's first pose, up to `max_count`."""
    is_repeated = abs(jnp.diff(windows[:, : max_count + 1], axis=1)).max((2, 3)) < 0.01
    return jnp.cumprod(is_repeated, axis=1).sum(1)


def pad_start(windows: Windows, first_frames: Int[Array, " batch"]) -> Windows:
    """Replaces the frames before `first_frames` with copies of that frame."""
    frames = jnp.maximum(np.arange(windows.shape[1]), first_frames[:, None])
    return jax.vmap(lambda window, indices: window[indices])(windows, frames)
