"""Validation of the options that a `Forecaster`'s methods share."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from hmp_jax._internal.arguments import reject_argument, require_type, to_float, to_integer
from hmp_jax._internal.errors import UserError, require
from hmp_jax.methods.method import Variables
from hmp_jax.motion.layouts import get_layout_skeleton
from hmp_jax.motion.skeleton import Skeleton

# Limits on the memory that one window's output takes.
_MAX_FRAMES = 100_000
_MAX_SAMPLED_FRAMES = 1_000_000


def to_frame_count(frames: Any, default: int) -> int:
    """Returns a valid number of `frames` to forecast, or `default` for None."""
    return default if frames is None else to_integer("frames", frames, 1, _MAX_FRAMES)


def require_sample_limit(count: int, frames: int) -> None:
    require(
        count * frames <= _MAX_SAMPLED_FRAMES,
        f"count * frames must be at most {_MAX_SAMPLED_FRAMES:,}, got count={count} and "
        f"frames={frames}.",
    )


def require_matching_variables(variables: Any, template: Variables) -> None:
    """Rejects `variables` whose keys or shapes differ from those of `template`."""
    require_type("variables", variables, Mapping, "a dict like `.variables`")
    actual = jax.tree.map(jnp.shape, dict(variables))
    expected = jax.tree.map(jnp.shape, dict(template))
    if actual != expected:
        raise UserError(
            "variables must have the keys and shapes of `.variables`, got "
            f"{_describe_difference(actual, expected)}."
        )


def _describe_difference(actual: Any, expected: Any, path: str = "variables") -> str:
    """Describes the first difference between two unequal trees of shapes."""
    if not (isinstance(actual, Mapping) and isinstance(expected, Mapping)):
        return f"shape {actual} for {path}, expected {expected}"
    if actual.keys() == expected.keys():
        for key in expected:
            if actual[key] != expected[key]:
                return _describe_difference(actual[key], expected[key], f"{path}[{key!r}]")
    return f"keys {list(actual)} for {path}, expected {list(expected)}"


def to_probability(probability: Any) -> float:
    """Returns a `probability` within the range that radii are calibrated for."""
    return to_float("probability", probability, 0.01, 0.99)


def to_skeleton(joints: Any) -> Skeleton:
    """Returns the skeleton for a layout's name, a sequence of joint names or a skeleton."""
    if isinstance(joints, Skeleton):
        return joints
    if isinstance(joints, str):
        return get_layout_skeleton(joints)
    names = tuple(joints) if np.iterable(joints) else ()
    if not names or not all(isinstance(name, str) for name in names):
        reject_argument("joints", joints, "a layout's name, a list of joint names or a Skeleton")
    return Skeleton(names, (-1,) * len(names))


def to_match(match: Any) -> dict[str, str] | None:
    """Returns a copy of `match`, so that a stream does not see later changes to it."""
    if match is None:
        return None
    expected = "a dict from body parts to joint names"
    require_type("match", match, Mapping, expected)
    if not all(isinstance(name, str) for pair in match.items() for name in pair):
        reject_argument("match", match, expected)
    return dict(match)


def require_random_key(key: Any) -> None:
    """Rejects all but a single typed or raw JAX random key."""
    if isinstance(key, jax.Array | np.ndarray):
        if jax.dtypes.issubdtype(key.dtype, jax.dtypes.prng_key) and key.ndim == 0:
            return
        if key.dtype == np.uint32 and key.shape in ((2,), (4,)):
            return
    reject_argument("key", key, "one JAX random key, such as jax.random.key(0)")
