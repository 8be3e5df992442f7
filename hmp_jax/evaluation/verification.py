"""Verifies a copy of a benchmark dataset against the zero-velocity errors of the original files."""

import json
from importlib import resources

import numpy as np

from hmp_jax._internal.errors import require
from hmp_jax.data.dataset import MotionData
from hmp_jax.evaluation.benchmark import Benchmark
from hmp_jax.evaluation.protocol import EvaluationSettings

# The protocol and the horizons of the values in zero_velocity.json.
_PAST_FRAMES = 10
_FUTURE_FRAMES = 25
_HORIZON_INDICES = [1, 3, 7, 9, 13, 24]
_TOLERANCE_MM = 0.02  # the reference values are rounded to 0.01 mm


def verify_dataset_copy(data: MotionData) -> str:
    """Returns a summary of what was verified, or raises UserError naming the differing actions."""
    name = data.description.name
    recordings = data.split("test")
    reference_file = resources.files("hmp_jax.evaluation") / "zero_velocity.json"
    references = json.loads(reference_file.read_bytes())
    require(
        name in references, f"Reference values exist for {' and '.join(references)}, not {name}."
    )
    expected = references[name]
    present_actions = {recording.action for recording in recordings}
    actions = [action for action in expected if action in present_actions]
    require(
        actions,
        f"The test split of {name} has none of the actions with reference values: "
        f"{', '.join(expected)}.",
    )
    test_recordings = [recording for recording in recordings if recording.action in actions]
    test_data = MotionData(data.description, {"test": test_recordings})
    protocols = [windows for windows in ("all", "256", "8") if windows in expected[actions[0]]]
    for windows in protocols:
        settings = EvaluationSettings("test", windows)
        benchmark = Benchmark(test_data, settings, _PAST_FRAMES, _FUTURE_FRAMES)
        scores, _ = benchmark.score(lambda past: past[:, -1:].repeat(_FUTURE_FRAMES, axis=1))
        mismatches = []
        for action in actions:
            errors = np.take(scores["mpjpe"][action], _HORIZON_INDICES)
            deviation = np.abs(errors - expected[action][windows]).max()
            if deviation > _TOLERANCE_MM:
                mismatches.append(f"{action} (by {deviation:.2f} mm)")
        require(
            not mismatches,
            f"This copy's test files differ from the originals in {', '.join(mismatches)}.",
        )
    return (
        f"The test files of {', '.join(actions)} give the reference zero-velocity errors to "
        f"{_TOLERANCE_MM} mm (windows: {', '.join(protocols)})."
    )
