import types

import jax
import numpy as np
import pytest

from hmp_jax._internal import devices
from hmp_jax.training import loop


@pytest.mark.parametrize(
    ("dispatch_steps", "step_seconds", "expected"),
    [
        (None, 0.1, [1, 24]),
        (None, 1.0, [1, 10, 10, 4]),
        (None, 60.0, [1] * 25),
        (10, 60.0, [10, 10, 5]),
    ],
)
def test_steps_are_split_into_dispatches_and_their_metrics_averaged(
    monkeypatch, dispatch_steps, step_seconds, expected
):
    dispatch_sizes = []

    def train_steps(step, _, end_step):
        with jax.transfer_guard("allow"):
            step_numbers = np.arange(step, int(end_step)) + 1
        dispatch_sizes.append(len(step_numbers))
        return step_numbers[-1], {"loss": (step_numbers**2).mean()}

    clock = types.SimpleNamespace(perf_counter=lambda: sum(dispatch_sizes) * step_seconds)
    monkeypatch.setattr(loop, "time", clock)
    step, means = loop.run_steps(
        train_steps, 0, None, range(25), devices.make_data_mesh(jax.devices()), dispatch_steps
    )
    assert step == 25 and dispatch_sizes == expected
    assert means == {"loss": pytest.approx(26 * 51 / 6)}  # the mean of the first 25 squares
