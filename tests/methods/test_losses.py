import jax
import numpy as np
import pytest
from builders import make_random_motion

from hmp_jax import Skeleton
from hmp_jax.methods import losses
from hmp_jax.models import Task

TARGET = make_random_motion(4, 35, 5)
PREDICTED = make_random_motion(4, 35, 5, seed=1)
ERRORS = np.linalg.norm(PREDICTED - TARGET, axis=-1).mean((0, 2), dtype=float) / 1000
LOG_SIGMA = np.linspace(-2, -1, 25)
TASK = Task(Skeleton.make_numbered(5), 10, 25, None)


def compute_loss(frame_count=25, predicted=PREDICTED, **settings):
    objective = losses.JointError(**settings)
    return objective(
        predicted[:, -frame_count:], TARGET[:, -frame_count:], TASK, {"log_sigma": LOG_SIGMA}
    )


def test_objectives_equal_the_papers_equations():
    errors = ERRORS[10:]
    sigma = np.exp(LOG_SIGMA)
    adaptive = np.sum(errors / (2 * sigma**2) + np.log(sigma))
    salient = 10 * 25 * errors[0] + errors.sum()
    combined = 0.3 * adaptive + 0.7 * salient
    assert compute_loss(name="mpjpe") == pytest.approx(errors.mean(), 1e-5)
    assert compute_loss(35, name="mpjpe") == pytest.approx(ERRORS.mean(), 1e-5)
    assert compute_loss(name="adaptive") == pytest.approx(adaptive, 1e-5)
    assert compute_loss(name="salient") == pytest.approx(salient, 1e-5)
    assert compute_loss(name="adaptive_salient") == pytest.approx(combined, 1e-5)
    assert compute_loss(35, name="adaptive_salient") == pytest.approx(
        combined + 0.7 * ERRORS[:10].sum(), 1e-5
    )
    assert compute_loss(frame_decay=1.0) == pytest.approx(
        np.average(errors, weights=1 / np.arange(1, 26)), 1e-5
    )
    velocity_error = (
        np.linalg.norm(np.diff((PREDICTED - TARGET)[:, 10:], axis=1), axis=-1).mean() / 1000
    )
    assert compute_loss(velocity=1.0) == pytest.approx(errors.mean() + velocity_error, 1e-5)


@pytest.mark.parametrize("name", ["mpjpe", "adaptive", "salient", "adaptive_salient"])
def test_gradients_are_finite_at_zero_error(name):
    gradient = jax.grad(lambda x: compute_loss(35, x, name=name, velocity=1.0))(TARGET)
    assert not np.asarray(gradient).any()


def test_progressive_targets_are_repeated_running_means():
    expected = [TARGET.astype(float)]
    for _ in range(3):
        means = expected[0][:, 10:].cumsum(1) / np.arange(1, 26)[:, None, None]
        expected.insert(0, np.concatenate([TARGET[:, :10], means], axis=1))
    np.testing.assert_allclose(losses.make_progressive_targets(TARGET, 25, 4), expected, atol=1e-3)
