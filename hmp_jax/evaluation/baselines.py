"""Parameter-free baseline forecasts."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from hmp_jax.motion.resampling import fill_gaps

Frames = Float[np.ndarray, "frame joint 3"]


def compute_baselines(
    past: Frames, fps: float, frame_count: int, hips: list[int]
) -> Iterator[tuple[str, Frames]]:
    """Yields the name and forecast of each baseline.

    "frozen" has zero velocity, "constant velocity" extrapolates each joint, and "gliding"
    translates the last pose at the mean velocity of `hips`. Velocities are estimated over several
    spans, since a single-frame difference would make the baselines weak on noisy input. The span
    in frames is the suffix of the name.
    """
    past = fill_gaps(past, np.arange(len(past)))
    frame_offsets = np.arange(1, frame_count + 1)[:, None, None]
    yield "frozen", past[-1] + np.zeros_like(frame_offsets)
    for span in (1, round(0.1 * fps), round(0.25 * fps)):
        span = min(max(span, 1), len(past) - 1)
        velocity = (past[-1] - past[-1 - span]) / span
        yield f"constant velocity {span}", past[-1] + frame_offsets * velocity
        yield f"gliding {span}", past[-1] + frame_offsets * velocity[hips].mean(0)
