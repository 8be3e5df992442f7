"""Windows of motion, gathered on the device by index and never all materialised."""

import dataclasses
import functools
import logging
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from hmp_jax._internal.errors import require
from hmp_jax._internal.hashing import hash_uint32
from hmp_jax.data.dataset import INTERPOLATED, Recording

# The probability that an epoch draws a window twice in place of another. Lower takes more time.
_SHUFFLE_FAILURE_PROBABILITY = 1e-9


class WindowTable(NamedTuple):
    """Concatenated recordings, and the frame indices of each window."""

    frames: Float[Array, "frame joint 3"]
    # A window's first frame, then the first and last frame of its recording, then whether that
    # recording is interpolated.
    spans: Int[Array, "window 4"]


@functools.cache
def _warn_once(message: str) -> None:
    logging.getLogger(__name__).warning(message)


def require_min_length(recordings: Sequence[Recording], length: int, split: str) -> None:
    """Raises if no recording has `length` frames, and warns about those that are shorter."""
    longest = max(recordings, key=lambda recording: len(recording.positions))
    require(
        len(longest.positions) >= length,
        f"A window takes {length} frames (data.past + data.future), but the longest recording of "
        f"the {split} split, {longest.name}, has {len(longest.positions)}.",
    )
    short_names = [recording.name for recording in recordings if len(recording.positions) < length]
    if short_names:
        ellipsis = ", ..." if len(short_names) > 5 else ""
        _warn_once(
            f"{len(short_names)} {split} recording(s) are shorter than a window of {length} "
            f"frames and are skipped: {', '.join(short_names[:5])}{ellipsis}"
        )


def prepend_padding_frames(recording: Recording, padding_frames: int) -> Recording:
    if not padding_frames:
        return recording
    padded = np.pad(recording.positions, ((padding_frames, 0), (0, 0), (0, 0)), "edge")
    return dataclasses.replace(recording, positions=padded)


def build_window_table(
    recordings: Sequence[Recording],
    joints: Int[np.ndarray, " joint"],
    length: int,
    balance: float = 0.0,
    padding_frames: int = 0,
) -> WindowTable:
    """Indexes every window of `length` frames.

    With `balance`, an action with n windows is repeated in proportion to n ** -balance, so that at
    1 all actions are sampled about equally often. The first pose of each recording is repeated
    `padding_frames` times, for models that accept a past that is so much shorter.
    """
    require_min_length(recordings, length - padding_frames, "train")
    usable = [
        prepend_padding_frames(r, padding_frames)
        for r in recordings
        if len(r.positions) >= length - padding_frames
    ]
    window_counts: Counter[str] = Counter()
    for recording in usable:
        window_counts[recording.action] += len(recording.positions) - length + 1
    spans = []
    first_frame = 0
    for recording in usable:
        last_frame = first_frame + len(recording.positions) - 1
        starts = np.arange(first_frame, last_frame - length + 2)
        repeats = round((max(window_counts.values()) / window_counts[recording.action]) ** balance)
        columns = np.broadcast_arrays(
            starts, first_frame, last_frame, recording.action == INTERPOLATED
        )
        spans += [np.stack(columns, 1).astype(np.int32)] * repeats
        first_frame = last_frame + 1
    frames = np.concatenate([recording.positions[:, joints] for recording in usable])
    return WindowTable(frames, np.concatenate(spans))  # type: ignore[arg-type]


def get_shuffled_indices(
    key: PRNGKeyArray, step: Int[Array, ""], batch_size: int, count: int
) -> Int[Array, " batch"]:
    """Returns the window indices of one step. Each epoch is a new permutation of `count`.

    A Feistel cipher gives any part of the permutation without sorting or storing it, so the batch
    is a pure function of the step. The last `count % batch_size` indices of an epoch are dropped.
    """
    steps_per_epoch = max(count // batch_size, 1)
    epoch, step_in_epoch = jnp.divmod(step, steps_per_epoch)
    round_keys = jax.random.bits(jax.random.fold_in(key, epoch), (6,), jnp.uint32)
    half_bits = (max(count - 1, 1).bit_length() + 1) // 2
    mask = 2**half_bits - 1

    def permute(index: UInt32[Array, " batch"]) -> UInt32[Array, " batch"]:
        left, right = index >> half_bits, index & mask
        for round_key in round_keys:
            left, right = right, left ^ (hash_uint32(right ^ round_key) & mask)
        return (left << half_bits) | right

    # The cipher's range is a power of four, so it is applied again to indices from `count` up.
    # The iteration count is static, since an accelerator's host would wait for a loop's condition.
    excess_count = 4**half_bits - count
    retry_probability = max(excess_count, 1) / 4**half_bits
    indices = jax.lax.fori_loop(
        0,
        min(excess_count, math.ceil(math.log(_SHUFFLE_FAILURE_PROBABILITY, retry_probability))),
        lambda _, index: jnp.where(index >= count, permute(index), index),
        permute(((step_in_epoch * batch_size + jnp.arange(batch_size)) % count).astype(jnp.uint32)),
    )
    return (indices % count).astype(jnp.int32)


def gather_retimed(
    frames: Float[Array, "frame joint 3"],
    spans: Int[Array, "batch 4"],
    length: int,
    speed: Float[Array, " batch"],
    max_speed: float,
) -> tuple[Float[Array, "batch length joint 3"], Float[Array, " batch"]]:
    """Returns windows resampled at `speed` by Catmull-Rom interpolation, and the actual speeds.

    A window is shifted earlier, and if necessary slowed, to stay inside its recording.
    """
    start, first_frame, last_frame = spans.T[:3]
    speed = jnp.minimum(speed, (last_frame - first_frame) / (length - 1))
    start = jnp.maximum(
        jnp.minimum(start, last_frame - jnp.ceil(speed * (length - 1)).astype(int)), first_frame
    )
    offsets = jnp.arange(-1, int(max_speed * (length - 1)) + 3)
    source = frames[jnp.clip(start[:, None] + offsets, first_frame[:, None], last_frame[:, None])]
    distance = jnp.minimum(jnp.abs((speed[:, None] * jnp.arange(length))[..., None] - offsets), 2)
    weights = jnp.where(
        distance < 1,
        (1.5 * distance - 2.5) * distance * distance + 1,
        ((2.5 - 0.5 * distance) * distance - 4) * distance + 2,
    )
    return jnp.einsum("bts,bsjc->btjc", weights, source, precision="highest"), speed
