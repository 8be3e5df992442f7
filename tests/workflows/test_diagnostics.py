"""The unit and the verdict that `check` reports."""

import pytest
from builders import make_humanoid_bvh

from hmp_jax import Clip
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.retargeting.units import estimate_unit_mm, resolve_unit_mm
from hmp_jax.workflows.diagnostics import check_clip, format_findings, format_verdict

CLIP_CM = read_bvh("a.bvh", make_humanoid_bvh(45).encode())


@pytest.mark.parametrize(
    ("declared_unit_mm", "leg_length", "expected"),
    [
        (1, 0.83, 1000),
        (1, 0.45, 1000),
        (1, 83, 10),
        (1000, 830, 1),
        (10, 830, 1),
        (1, 200, 1),
        (25.4, 33, 25.4),
        (None, 83, 10),
        (None, 16.6, 50),
    ],
)
def test_declared_unit_is_accepted_only_for_human_legs(declared_unit_mm, leg_length, expected):
    assert resolve_unit_mm(declared_unit_mm, leg_length) == pytest.approx(expected)


def test_unit_estimate_needs_a_humanoid():
    assert estimate_unit_mm(CLIP_CM) == 10
    assert estimate_unit_mm(Clip(CLIP_CM.positions[:, :3], tuple("abc"), 60, unit_mm=1)) == 1


def test_check_reports_and_corrects_an_impossible_unit(bundled):
    actual, expected = (
        check_clip(bundled, Clip(CLIP_CM.positions / 100, CLIP_CM.joint_names, 60, unit_mm=unit_mm))
        for unit_mm in (1, 1000)
    )
    assert actual["errors_mm"] == expected["errors_mm"]
    assert "legs of 832 mm. The file states mm, which cannot be right" in format_findings(actual)
    assert "cannot be right" not in format_findings(expected)


@pytest.mark.parametrize(
    ("model_error", "expected"),
    [
        (141, "41% higher than the best baseline's.\nFine-tune the model."),
        (90, "10% lower than the best baseline's.\nFine-tuning may help."),
        (50, "50% lower than the best baseline's."),
    ],
)
def test_verdict_covers_every_horizon(model_error, expected):
    errors_mm = {
        400: {"model": 5.8, "frozen": 10, "gliding": 12},
        1000: {"model": model_error, "frozen": 900, "gliding": 100},
    }
    assert format_verdict(errors_mm) == (
        "At 400 ms the model's error is 42% lower than the best baseline's.\n"
        f"At 1000 ms the model's error is {expected}"
    )
