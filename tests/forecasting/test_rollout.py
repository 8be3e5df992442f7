import jax
import numpy as np
from builders import make_random_motion, make_random_variables, make_small_spec

from hmp_jax.motion.geometry import reflect_poses


def test_mirror_averaging_makes_forecasts_symmetric_and_roll_out_feeds_back():
    spec = make_small_spec("joint_attention")
    past = make_random_motion(2, 10, 22)
    variables = make_random_variables(spec)
    skeleton = spec.method.task.skeleton
    predict = jax.jit(spec.predict, static_argnums=2)
    first = predict(variables, past, 25)
    np.testing.assert_allclose(
        predict(variables, reflect_poses(past, skeleton), 25),
        reflect_poses(first, skeleton),
        atol=1e-2,
    )
    expected = np.concatenate([first, predict(variables, first[:, -10:], 25)], axis=1)[:, :37]
    np.testing.assert_allclose(predict(variables, past, 37), expected, rtol=1e-3, atol=0.1)
