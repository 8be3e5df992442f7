import jax.numpy as jnp
import numpy as np
import pytest

from hmp_jax import Skeleton, UserError
from hmp_jax._internal.arguments import require_type, to_float, to_float_array, to_integer


@pytest.mark.parametrize("value", [3, np.int16(3), np.array(3), jnp.int32(3)])
def test_scalars_convert_to_python_numbers(value):
    assert repr(to_integer("count", value, 1, 3)) == "3"
    assert repr(to_float("fps", value, 1, 3)) == "3.0"


@pytest.mark.parametrize(
    ("convert", "arguments", "message"),
    [
        (to_integer, (2.0,), "an integer, got 2.0"),
        (to_integer, (True,), "an integer, got True"),
        (to_integer, (0, 1), "an integer of at least 1, got 0"),
        (to_float, ("30",), "a number, got '30'"),
        (to_float, (None,), "a number, got None"),
        (to_float, (np.nan,), "a number, got nan"),
        (to_float, (0.999, 0.01, 0.99), "a number in [0.01, 0.99], got 0.999"),
        (to_float, (np.ones(2),), "a number, got an array of shape (2,) and dtype float64"),
        (
            to_float_array,
            ([[1], [1, 2]],),
            "a rectangular array of real numbers, got [[1], [1, 2]]",
        ),
        (to_float_array, (["1"],), "a rectangular array of real numbers, got ['1']"),
        (to_float_array, (None,), "a rectangular array of real numbers, got None"),
        (
            require_type,
            (Skeleton.make_numbered(1), str, "text"),
            "text, got an object of type Skeleton",
        ),
    ],
)
def test_error_names_parameter_and_value(convert, arguments, message):
    with pytest.raises(UserError) as error:
        convert("option", *arguments)
    assert str(error.value) == f"option must be {message}."


def test_masked_elements_become_nan():
    masked = np.ma.array([1, 2], mask=[False, True])
    for value in (masked, [masked], [1, None]):
        array = to_float_array("positions", value)
        assert type(array) is np.ndarray
        np.testing.assert_array_equal(array.ravel(), [1, np.nan])
