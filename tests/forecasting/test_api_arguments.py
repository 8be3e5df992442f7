"""Every public method rejects an invalid argument immediately, with its name and value."""

import jax
import numpy as np
import pytest
from builders import make_humanoid_bvh, make_rest_pose

from hmp_jax import UserError
from hmp_jax.formats.bvh import read_bvh

CLIP = read_bvh("a.bvh", make_humanoid_bvh().encode())
PAST = np.repeat(make_rest_pose() * 830, 30, axis=0)
VALID_ARGUMENTS = {
    "__call__": {"past": PAST, "frames": 3},
    "apply": {"variables": None, "past": PAST},
    "replace": {"variables": None},
    "save": {"path": None},
    "make_batched_forecast": {"batch_size": 1},
    "graphs": {"past": PAST},
    "with_radii": {"past": PAST, "probability": 0.9, "frames": 3},
    "sample": {"past": PAST, "key": np.zeros(2, np.uint32), "count": 1, "frames": 3},
    "match": {"clip": CLIP, "match": None},
    "resolve_clip": {"clip": CLIP, "match": None},
}
COMMON_OPTIONS = {"seconds": 1, "match": None, "up": None}
VALID_ARGUMENTS["forecast"] = COMMON_OPTIONS | {"clip": CLIP, "probability": 0.9}
VALID_ARGUMENTS["forecast_along"] = VALID_ARGUMENTS["forecast"] | {"every": 1}
VALID_ARGUMENTS["continuations"] = COMMON_OPTIONS | {"clip": CLIP, "count": 1, "seed": 0}
VALID_ARGUMENTS["stream"] = COMMON_OPTIONS | {"joints": "h36m17", "fps": 30, "probability": 0.9}
VALID_ARGUMENTS["crowd"] = VALID_ARGUMENTS["stream"] | {"people": 2}
INVALID_VALUES = {  # each with its representation in the message
    "past": [(CLIP, "Clip"), ("walk.npy", "'walk.npy'")],
    "clip": [(CLIP.positions, "shape (120, 23, 3)"), ("walk.bvh", "'walk.bvh'")],
    "joints": [(17, "17"), (CLIP, "Clip"), ([0, 1], "[0, 1]")],
    "match": [("left_knee=A", "'left_knee=A'"), ({"left_knee": 3}, "3")],
    "probability": [(0.999, "0.999"), ("0.9", "'0.9'"), (None, "None")],
    "seconds": [("1", "'1'"), (0, "0"), (np.nan, "nan")],
    "fps": [("30", "'30'"), (0, "0")],
    "up": [(np.eye(3)[2], "shape (3,)")],
    "key": [(0, "0")],
    "seed": [(1.5, "1.5"), (-1, "-1")],
    "variables": [([1], "[1]")],
    "path": [(3, "3")],
} | dict.fromkeys(["frames", "count", "every", "people", "batch_size"], [(2.0, "2.0"), (0, "0")])


@pytest.mark.parametrize("method", VALID_ARGUMENTS)
def test_invalid_argument_is_named(bundled, method):
    arguments = VALID_ARGUMENTS[method]
    if "variables" in arguments:
        arguments = arguments | {"variables": bundled.variables}
    for parameter in arguments:
        for value, text in INVALID_VALUES[parameter]:
            with pytest.raises(UserError, match=f"^{parameter} must be .*, got ") as error:
                getattr(bundled, method)(**arguments | {parameter: value})
            assert text in str(error.value).partition(", got ")[2]


def test_invalid_push_argument_is_named(bundled):
    stream = bundled.stream(CLIP.skeleton)
    crowd = bundled.crowd(CLIP.skeleton, 2)
    for function, arguments, message in [
        (stream.push, (None, CLIP.positions[0]), "time must be a number, got None"),
        (stream.push, (0, CLIP), "positions must be .* Clip"),
        (crowd.push, ("0", {}), "time must be a number, got '0'"),
        (crowd.push, (0, CLIP.positions), "people must be a dict"),
        (crowd.push, (0, {"a": CLIP}), r"people\['a'\]: positions must be .* Clip"),
        (crowd.lack, ([1],), r"person must be .*, got \[1\]"),
    ]:
        with pytest.raises(UserError, match=message):
            function(*arguments)


def test_numpy_and_jax_scalars_are_valid_options(bundled):
    expected = bundled.forecast(CLIP)
    actual = bundled.forecast(CLIP, seconds=jax.numpy.float32(1), probability=np.array(0.9))
    np.testing.assert_array_equal(actual.radii, expected.radii)


def test_masked_joints_are_missing(bundled):
    masked = np.ma.array(CLIP.positions[:40:2], copy=True)
    masked[15:, 7] = np.ma.masked
    forecasts = []
    for positions in (masked, masked.filled(np.nan)):
        stream = bundled.stream(CLIP.skeleton)
        forecasts += [stream.push(frame / 30, pose) for frame, pose in enumerate(positions)][-1:]
    assert np.isnan(forecasts[0].radii[:, 7]).all()
    np.testing.assert_array_equal(forecasts[0].positions, forecasts[1].positions)
    with pytest.raises(UserError, match="masked"):
        bundled(np.ma.masked_greater(PAST, 100))
