"""Random augmentation of training windows, on the device, based on the skeleton's structure."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from hmp_jax._internal.backend import get_backend
from hmp_jax._internal.settings import setting
from hmp_jax.data import sensor_augmentation
from hmp_jax.data.windows import gather_retimed
from hmp_jax.motion.bones import scale_bones
from hmp_jax.motion.geometry import length, reflect_poses, rotate_vectors
from hmp_jax.motion.resampling import fill_gaps
from hmp_jax.motion.skeleton import Skeleton

Windows = Float[Array, "batch frame joint 3"]


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """The `augment.*` keys. A value of 0 disables an augmentation."""

    mirror: float = setting(
        0.0, "fraction of windows reflected left to right", high=1, needs="mirrored joints"
    )
    reverse: float = setting(0.0, "fraction played backwards", high=1)
    resample: float = setting(0.0, "fraction played at a random speed", high=1)
    speed: float = setting(0.35, "the maximum log of that speed", needs="augment.resample")
    splice: float = setting(0.0, "fraction that get another window's legs", high=1, needs="legs")
    arm: float = setting(0.0, "fraction that get one arm of another window", high=1, needs="arms")
    arm_tilt: float = setting(0.0, "std, in radians, of a rotation of each arm", needs="arms")
    tilt: float = setting(0.0, "std, in radians, of separate rotations of legs and upper body")
    turn: float = setting(0.0, "the maximum rotation about the vertical, in radians")
    shift: float = setting(0.0, "std, in mm, of a constant offset of each joint")
    proportions: float = setting(0.0, "std of the log of each bone's length")
    drop: float = setting(
        0.0, "probability that an end joint is absent, and lies on its parent", high=1
    )
    amplitude: float = setting(
        0.0, "std of the log of the motion's amplitude about the last observed pose"
    )
    calm: float = setting(0.0, "fraction whose motion is damped towards a static pose", high=1)
    tracker: float = setting(
        0.0, "fraction whose past gets tracker noise; as many get gaps", high=1
    )
    noise: float = setting(25.0, "the maximum std of that noise, in mm", needs="augment.tracker")
    gaps: float = setting(
        0.25, "the maximum fraction of missing joint positions", high=1, needs="augment.tracker"
    )
    build: float = setting(
        0.0, "like `proportions`, but thighs and shins keep their length, so that feet do not slide"
    )
    wander: float = setting(0.0, "fraction whose past and future get smooth drift", high=1)
    in_place: float = setting(
        0.0,
        "fraction made hip-centred, in place or as on a treadmill",
        high=1,
        needs="a moving root",
    )
    partial: float = setting(0.0, "fraction that lack limbs", high=1, needs="the humanoid")
    short: float = setting(0.0, "fraction with a shorter past", high=1, needs="data.least_past")
    cue: str = setting(
        "resampled",
        "the conditioning input besides reversal, splicing and speed: whether a window was "
        "resampled, got another arm, or comes from an interpolated recording",
        choices=("resampled", "arm", "interpolated"),
    )


def gather_augmented_batch(
    key: PRNGKeyArray,
    frames: Float[Array, "frame joint 3"],
    spans: Int[Array, "batch 4"],
    frame_count: int,
    skeleton: Skeleton,
    settings: Augmentation,
    has_root_motion: bool = False,
    past_frames: int = 1,
    max_padding: int = 0,
) -> tuple[Windows, Float[Array, "batch 4"]]:
    """Gathers the windows at `spans` and augments each at random.

    Args:
        key: for all random choices.
        frames, spans: as in `WindowTable`, with one span per window.
        frame_count: the length of a window.
        skeleton: of `frames`.
        settings: the augmentations to apply.
        has_root_motion: whether joint 0 moves through the world.
        past_frames: the number of observed frames.
        max_padding: the maximum number of padding frames at the start of a window.

    Returns:
        The windows, and their conditioning: whether each was reversed, was spliced, and has the
        property `settings.cue` (0 or 1), and a multiple of the log of its speed.
    """
    batch_size = len(spans)
    joint_count = len(skeleton)
    uniform_key, normal_key, drop_key = jax.random.split(key, 3)
    # Two samples serve all the small choices, since each call to the generator is slow to compile.
    uniform_samples = iter(jax.random.uniform(uniform_key, (8, batch_size)))
    normal = jax.random.normal(normal_key, (batch_size, 1, joint_count, 7))
    reverse, splice, resample = (
        next(uniform_samples) < probability
        for probability in (settings.reverse, settings.splice, settings.resample)
    )
    splice &= skeleton.legs.any()
    legs = skeleton.legs[:, None]

    speed = jnp.exp(settings.speed * (2 * next(uniform_samples) - 1) * resample)
    max_speed = math.exp(settings.speed if settings.resample else 0)
    windows, speed = gather_retimed(frames, spans, frame_count, speed, max_speed)
    padding = sensor_augmentation.count_padding_frames(windows, max_padding) if max_padding else 0
    reverse &= padding == 0
    has_new_arm = jnp.zeros(batch_size, bool)
    if (settings.arm or settings.arm_tilt) and skeleton.arms:
        sample = next(uniform_samples)
        has_new_arm = sample < settings.arm
        for side, arm_root in enumerate(skeleton.arms):
            neck = windows[:, :, skeleton.parents[arm_root], None]
            is_selected = has_new_arm & ((2 * sample >= settings.arm) == side)
            arm = _select_windows(is_selected, jnp.roll(windows - neck, 2, 0), windows - neck)
            arm = _rotate_windows(arm, settings.arm_tilt * normal[:, 0, 1 + side, :3])
            is_arm_joint = np.isin(np.arange(joint_count), skeleton.list_subtree(arm_root))[:, None]
            windows = jnp.where(is_arm_joint, arm + neck, windows)
    # Limbs are exchanged and rotated relative to the root.
    root = windows[:, :, :1] if has_root_motion else 0
    if settings.splice or settings.tilt:
        body = windows - root
        if settings.splice:
            body = _select_windows(splice, jnp.where(legs, jnp.roll(body, 1, 0), body), body)
        if settings.tilt:
            lower, upper = (
                _rotate_windows(body, settings.tilt * normal[:, 0, k, :3]) for k in (0, -1)
            )
            body = jnp.where(legs, lower, upper)
        windows = body + root
    if settings.reverse:
        windows = _select_windows(reverse, windows[:, ::-1], windows)
    if settings.mirror and skeleton.is_symmetric:
        windows = _select_windows(
            next(uniform_samples) < settings.mirror, reflect_poses(windows, skeleton), windows
        )
    if settings.turn:
        angle = settings.turn * (2 * next(uniform_samples) - 1)
        windows = _rotate_windows(windows, angle[:, None] * np.eye(3)[skeleton.up])
    if settings.proportions or settings.build or settings.drop:
        is_end_joint = ~np.isin(np.arange(joint_count), skeleton.parents)
        # Rigs differ most in the positions of the head and the toes.
        log_stds = settings.proportions + settings.build * np.where(is_end_joint, 2, ~skeleton.legs)
        scales = jnp.exp(
            log_stds * normal[..., np.minimum(skeleton.mirror, np.arange(joint_count)), 6]
        )
        is_dropped = is_end_joint & jax.random.bernoulli(drop_key, settings.drop, scales.shape)
        windows = scale_bones(windows, jnp.where(is_dropped, 0, scales), skeleton)
        normal = jnp.where(is_dropped[..., None], normal[:, :, skeleton.parents, :], normal)
    if settings.calm:
        amplitude = jnp.minimum(next(uniform_samples)[:, None, None, None] / settings.calm, 1) ** 3
        windows = windows[:, :1] + amplitude * (windows - windows[:, :1])
    if settings.amplitude:
        last_pose = windows[:, past_frames - 1 : past_frames]
        samples = normal[:, :, min(3, joint_count - 1), None, :1]
        windows = last_pose + jnp.exp(settings.amplitude * samples) * (windows - last_pose)
    if settings.shift:
        windows += settings.shift * normal[..., 3:6]
    if settings.wander or settings.in_place or settings.partial or max_padding:
        windows = _apply_sensor_effects(
            jax.random.fold_in(key, 1), windows, skeleton, settings, padding, max_padding
        )
    flags = {"resampled": resample, "arm": has_new_arm, "interpolated": spans[:, -1]}
    log_speed = jnp.log(speed) * (1 if settings.cue == "resampled" else 3)
    return windows, jnp.stack([reverse, splice, flags[settings.cue], log_speed], axis=1)


def _apply_sensor_effects(
    key: PRNGKeyArray,
    windows: Windows,
    skeleton: Skeleton,
    settings: Augmentation,
    padding: Int[Array, " batch"] | int,
    max_padding: int,
) -> Windows:
    uniform_key, drift_key = jax.random.split(key)
    uniform_samples = jax.random.uniform(uniform_key, (4, len(windows)))
    drift_samples, root_samples, limb_samples, padding_samples = uniform_samples
    if settings.wander:
        drifted = sensor_augmentation.add_drift(drift_key, windows, drift_samples, settings.wander)
        # An end joint that lies on its parent is absent, and must stay so.
        is_absent = length(windows[:, :1] - windows[:, :1, skeleton.parents, :])[..., None] < 0.01
        windows = jnp.where(is_absent, drifted[:, :, skeleton.parents, :], drifted)
    if settings.partial:
        windows = sensor_augmentation.remove_limbs(windows, limb_samples, settings.partial)
    if settings.in_place:
        windows = sensor_augmentation.remove_root_motion(
            windows, root_samples, settings.in_place, skeleton.up
        )
    if settings.short:
        padding = jnp.maximum(
            padding, ((max_padding + 1) * (1 - padding_samples / settings.short)).astype(int)
        )
    return sensor_augmentation.pad_start(windows, jnp.asarray(padding)) if max_padding else windows


def _rotate_windows(windows: Windows, rotation_vectors: Float[Array, "batch 3"]) -> Windows:
    matrices = rotate_vectors(jnp.eye(3), rotation_vectors[:, None])
    if get_backend().is_accelerator:  # element-wise, so that it fuses with adjacent operations
        rows = matrices[:, None, None]
        return jnp.asarray(sum(windows[..., i, None] * rows[..., i, :] for i in range(3)))
    # A matmul, since a CPU would recompute an element-wise rotation in each of its consumers.
    # The matrix is block-diagonal over joints, since matmuls with three columns are very slow.
    blocks = np.kron(np.eye(windows.shape[2]), np.eye(9).reshape(9, 3, 3)).astype(np.float32)
    block_matrices = jnp.tensordot(matrices.reshape(-1, 9), blocks, 1, precision="highest")
    flat = windows.reshape(*windows.shape[:2], -1)
    return jnp.matmul(flat, block_matrices, precision="highest").reshape(windows.shape)


def _select_windows(
    is_selected: Bool[Array, " batch"], changed: Windows, windows: Windows
) -> Windows:
    return jnp.where(is_selected[:, None, None, None], changed, windows)


def add_tracker_noise(
    key: PRNGKeyArray, windows: Windows, settings: Augmentation, max_padding: int = 0
) -> Windows:
    """Adds noise and interpolated gaps to observed frames, as a tracker's output has."""
    if not settings.tracker:
        return windows
    level_key, noise_key, gap_key = jax.random.split(key, 3)
    # Uniform on the affected fraction of windows, and zero on the rest.
    *samples, drift_sample = jax.random.uniform(level_key, (3, len(windows), 1, 1, 1))
    noise, gaps = (jnp.maximum(1 - sample / settings.tracker, 0) for sample in samples)
    # Errors of pose estimators drift as well as jitter, and drift resembles real motion.
    jitter = sensor_augmentation.sample_shared_normal(noise_key, windows.shape)
    errors = (
        jitter if settings.wander else jnp.where(drift_sample < 0.3, 0.5 * jitter.cumsum(1), jitter)
    )
    noisy = windows + settings.noise * noise**2 * errors
    is_missing = jax.random.uniform(gap_key, (*windows.shape[:-1], 1)) < settings.gaps * gaps
    is_missing &= ~is_missing.all(1, keepdims=True)
    filled = jax.vmap(fill_gaps, (0, None))(
        jnp.where(is_missing, jnp.nan, noisy), np.arange(windows.shape[1], dtype=np.float32)
    )
    if not max_padding:
        return filled
    # Padding repeats a noisy frame, and an absent joint shares the noise of the joint it lies on.
    source_joints = length(windows[:, -1, :, None] - windows[:, -1, None]).clip(0.01).argmin(-1)
    filled = sensor_augmentation.gather_joints(filled, source_joints)
    return sensor_augmentation.pad_start(
        filled, sensor_augmentation.count_padding_frames(windows, max_padding)
    )
