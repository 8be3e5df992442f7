"""A method: a network that maps noise to futures, trained on the energy score."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from hmp_jax.methods import Batch, Method, Outcome, register_method
from hmp_jax.methods.method import Samples, Variables
from hmp_jax.models.task import Frames, Past, Task
from hmp_jax.motion.geometry import length

Noise = Float[Array, "batch sample noise"]


class Generator(nn.Module):
    task: Task

    @nn.compact
    def __call__(self, past: Past, noise: Noise) -> Samples:
        task = self.task
        last_pose = past[:, -1]
        inputs = task.normalisation.standardise(task.to_local(past, last_pose)).reshape(
            len(past), 1, -1
        )
        hidden = nn.gelu(nn.Dense(128)(inputs) + nn.Dense(128)(noise))
        offsets = nn.DenseGeneral((task.future, task.joints, 3))(hidden)
        return last_pose[:, None, None] + task.normalisation.spread * offsets


@register_method("noise_in")
@dataclasses.dataclass(frozen=True)
class NoiseIn(Method):
    noise: int = 8

    def init(self, key: PRNGKeyArray) -> Variables:
        past = jnp.zeros((1, self.task.past, self.task.joints, 3))
        return Generator(self.task).init(key, past, jnp.zeros((1, 1, self.noise)))

    def sample(self, variables: Variables, past: Past, key: PRNGKeyArray, count: int) -> Samples:
        noise = jax.random.normal(key, (len(past), count, self.noise))
        return Generator(self.task).apply(variables, past, noise)

    def forecast(self, variables: Variables, past: Past) -> Frames:
        zero_noise = jnp.zeros((len(past), 1, self.noise))
        return Generator(self.task).apply(variables, past, zero_noise)[:, 0]

    def loss(self, variables: Variables, batch: Batch, key: PRNGKeyArray) -> Outcome:
        samples = self.sample(variables, batch.past, key, 2)
        error = length(samples - batch.future[:, None]).mean()
        sample_distance = length(samples[:, 0] - samples[:, 1]).mean()
        return Outcome(
            error - sample_distance / 2, {"train_mpjpe": error, "apart": sample_distance}
        )
