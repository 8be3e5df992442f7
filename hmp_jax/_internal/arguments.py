"""Type checks for the arguments of the public API. Each error names the parameter and its value."""

import contextlib
import math
import operator
import reprlib
from typing import Any, NoReturn

import numpy as np
from jaxtyping import Float

from hmp_jax._internal.errors import UserError

_CONVERTIBLE_NON_NUMBERS = (bool, np.bool_, str, bytes, np.complexfloating)


def describe_value(value: object) -> str:
    """Returns a short description of `value` for an error message."""
    if getattr(value, "shape", ()) and hasattr(value, "dtype"):
        return f"an array of shape {tuple(value.shape)} and dtype {value.dtype}"  # type: ignore[attr-defined]
    if np.isscalar(value) or type(value).__module__ == "builtins":
        return reprlib.repr(value)
    return f"an object of type {type(value).__name__}"


def reject_argument(parameter: str, value: object, expected: str) -> NoReturn:
    """Raises "`parameter` must be `expected`, got `value`."."""
    raise UserError(f"{parameter} must be {expected}, got {describe_value(value)}.") from None


def require_type(parameter: str, value: object, types: Any, expected: str) -> None:
    """Rejects a `value` that is not an instance of `types`, which `expected` describes."""
    if not isinstance(value, types):
        reject_argument(parameter, value, expected)


def to_integer(
    parameter: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf
) -> int:
    """Returns a Python, NumPy or JAX integer in [`minimum`, `maximum`] as an `int`."""
    if not isinstance(value, _CONVERTIBLE_NON_NUMBERS):
        with contextlib.suppress(TypeError):
            if minimum <= (integer := operator.index(value)) <= maximum:
                return integer
    reject_argument(parameter, value, f"an integer{_describe_range(minimum, maximum)}")


def to_float(
    parameter: str, value: Any, minimum: float = -math.inf, maximum: float = math.inf
) -> float:
    """Returns a real scalar in [`minimum`, `maximum`] as a `float`. NaN is in no range."""
    if not isinstance(value, _CONVERTIBLE_NON_NUMBERS):
        try:  # runs for every frame of a stream, where contextlib.suppress costs too much
            if minimum <= (number := float(value)) <= maximum:
                return number
        except (TypeError, ValueError, OverflowError):
            pass
    reject_argument(parameter, value, f"a number{_describe_range(minimum, maximum)}")


def to_float_array(parameter: str, value: Any, dtype: type = float) -> Float[np.ndarray, "..."]:
    """Returns an array-like of real numbers as an array, without a copy where possible.

    Masked elements and None become NaN, also in a list of masked arrays.
    """
    try:
        array = value if type(value) is np.ndarray else np.ma.asarray(value)
        if array.dtype.kind not in "USbcmM" and (array.ndim or array.dtype != object):
            return np.asarray(np.ma.filled(array.astype(dtype, copy=False), np.nan))
    except (TypeError, ValueError, OverflowError):
        pass
    reject_argument(parameter, value, "a rectangular array of real numbers")


def _describe_range(minimum: float, maximum: float) -> str:
    if maximum == math.inf:
        return "" if minimum == -math.inf else f" of at least {minimum}"
    return f" in [{minimum}, {maximum}]"
