"""Generative methods: the default model's point forecast plus noise-conditioned offsets."""

import abc
import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from hmp_jax._internal.errors import require
from hmp_jax._internal.settings import setting
from hmp_jax.methods.losses import Scalar
from hmp_jax.methods.method import LogErrors, Outcome, Samples, Variables, register_method
from hmp_jax.methods.supervised import DirectionalBatch, Supervised
from hmp_jax.methods.td2ip import TD2IP
from hmp_jax.models.joint_attention import JointAttention, Tokens
from hmp_jax.models.sampling_heads import NOISE_WIDTH, ErrorQuantileHead, SampleOffsetHead
from hmp_jax.models.task import Frames, Past
from hmp_jax.motion.bones import measure_bone_lengths, set_bone_lengths
from hmp_jax.motion.dct import make_dct_matrix
from hmp_jax.motion.geometry import length

Noise = Float[Array, "batch sample noise"]
SampleFunction = Callable[..., Samples]  # takes noise and, optionally, a slice of the frames
_ERROR_QUANTILE = 0.9  # the quantile of the joint error that `ErrorQuantileHead` predicts
_QUANTILE_LOSS_WEIGHT = 0.03  # larger values fit the quantiles at the point forecast's expense
_ERROR_FLOOR_MM = 0.5  # bounds the logarithm of an error, and masks differences below this size


def compute_pose_norm(difference: Samples) -> Float[Array, "batch sample frame"]:
    """Returns the root mean square length over the joints, which is DLow's pose norm."""
    return jnp.sqrt(3 * jnp.mean(difference.reshape(*difference.shape[:3], -1) ** 2, -1) + 1e-6)


@dataclasses.dataclass(frozen=True)
class Sampler(Supervised):
    """A sampler whose encoder runs once for all samples. Subclasses define the noise and loss."""

    width: int = setting(64, "features in each layer of the sampling head", low=4)
    blocks: int = setting(2, "blocks that run once for each sample")
    coefficients: int = setting(12, "DCT coefficients of a sample's offsets", low=1)
    spread: float = setting(1.0, "scale of the samples' offsets; not applied in training")

    @abc.abstractmethod
    def sample_noise(
        self, params: Variables, key: PRNGKeyArray, batch_size: int, count: int
    ) -> Noise: ...

    @abc.abstractmethod
    def compute_sample_loss(
        self,
        variables: Variables,
        generate_samples: SampleFunction,
        target: Frames,
        key: PRNGKeyArray,
    ) -> Scalar: ...

    @property
    def _heads(self) -> dict[str, Any]:
        offset_head = SampleOffsetHead(self.task, self.width, self.blocks, self.coefficients)
        # The keys are paths in stored weights.
        return {"scatter": offset_head, "error": ErrorQuantileHead(self.task)}

    def _apply_head(self, name: str, variables: Variables, *inputs: Any) -> Any:
        return self._heads[name].apply({"params": variables["params"][name]}, *inputs)

    def init(self, key: PRNGKeyArray) -> Variables:
        require(
            isinstance(self.model, JointAttention),
            f"A sampler requires model.name=joint_attention, got {type(self.model).__name__}.",
        )
        require(self.width % 4 == 0, f"method.width must be a multiple of 4, got {self.width}.")
        variables = super().init(key)
        head_key = jax.random.fold_in(key, 1)
        tokens = jnp.zeros((1, self.task.joints, self.model.width))  # type: ignore[attr-defined]
        inputs = {"scatter": (tokens, jnp.zeros((1, 1, NOISE_WIDTH))), "error": (tokens,)}
        heads = {
            name: head.init(head_key, *inputs[name])["params"] for name, head in self._heads.items()
        }
        return {**variables, "params": {**variables["params"], **heads}}

    def _make_sample_function(
        self,
        variables: Variables,
        tokens: Tokens,
        point_forecast: Frames,
        past: Past,
        offset_scale: float = 1,
    ) -> SampleFunction:
        """Returns a function from noise to samples, in `point_forecast`'s local coordinates."""
        skeleton = self.task.skeleton

        def generate_samples(noise: Noise, frames: slice = slice(None)) -> Samples:
            offsets = self._apply_head("scatter", variables, tokens, noise, frames)
            samples = point_forecast[:, None, frames] + offset_scale * offsets
            if self.model.rigid:  # type: ignore[attr-defined]
                return set_bone_lengths(
                    samples, measure_bone_lengths(past, skeleton)[:, None, None], skeleton
                )
            return samples

        return generate_samples

    def loss(self, variables: Variables, batch: DirectionalBatch, key: PRNGKeyArray) -> Outcome:
        output, predicted, features = self.compute_point_loss(variables, batch, key)
        task = self.task
        direction_count = len(predicted)
        tokens, point_forecast, past, target = (
            x.reshape(-1, *x.shape[2:])
            for x in (features.tokens, predicted, *(x.swapaxes(0, 1) for x in batch[:2]))
        )
        point_forecast, target = (
            task.to_local(x[:, -task.future :], past[:, -1]) for x in (point_forecast, target)
        )
        point_forecast = jax.lax.stop_gradient(point_forecast)
        generate_samples = self._make_sample_function(variables, tokens, point_forecast, past)
        sample_loss = self.compute_sample_loss(
            variables, generate_samples, target, jax.random.fold_in(key, 1)
        )
        log_errors = jnp.log(length(point_forecast - target) + _ERROR_FLOOR_MM)
        residual = log_errors - self._apply_head("error", variables, tokens)
        pinball_loss = jnp.maximum(
            _ERROR_QUANTILE * residual, (_ERROR_QUANTILE - 1) * residual
        ).mean()
        head_loss = sample_loss + _QUANTILE_LOSS_WEIGHT * pinball_loss
        return output._replace(
            loss=output.loss + direction_count * head_loss,
            metrics={**output.metrics, "sample_loss": sample_loss},
        )

    def _forecast_with_tokens(self, variables: Variables, past: Past) -> tuple[Frames, Tokens]:
        outputs: Any = self.network.apply(variables, past, method=TD2IP.forecast_with_features)
        point_forecast, features = outputs
        return point_forecast, features.tokens

    def forecast_with_errors(self, variables: Variables, past: Past) -> tuple[Frames, LogErrors]:
        point_forecast, tokens = self._forecast_with_tokens(variables, past)
        return point_forecast, self._apply_head("error", variables, tokens)

    def sample(self, variables: Variables, past: Past, key: PRNGKeyArray, count: int) -> Samples:
        point_forecast, tokens = self._forecast_with_tokens(variables, past)
        local_forecast = self.task.to_local(point_forecast, past[:, -1])
        generate_samples = self._make_sample_function(
            variables, tokens, local_forecast, past, self.spread
        )
        samples = generate_samples(self.sample_noise(variables["params"], key, len(past), count))
        concatenated = samples.reshape(len(past), -1, *samples.shape[3:])
        return self.task.to_world(concatenated, past[:, -1]).reshape(samples.shape)


@register_method("energy_sampler")
@dataclasses.dataclass(frozen=True)
class EnergySampler(Sampler):
    """A sampler that matches the distribution of real futures.

    It minimises the energy score: the distance from a sample to the target, minus half the
    distance between two samples.
    """

    rhythm: float = setting(8.0, "weight of the energy score of the velocities' DCT coefficients")

    def sample_noise(
        self, params: Variables, key: PRNGKeyArray, batch_size: int, count: int
    ) -> Noise:
        return jax.random.normal(key, (batch_size, count, NOISE_WIDTH))

    def sample(self, variables: Variables, past: Past, key: PRNGKeyArray, count: int) -> Samples:
        samples = super().sample(variables, past, key, count)
        if self.task.future < 5:
            return samples
        # A jerk in the last three frames raises the variance of every DCT coefficient and barely
        # changes positions, so training produces one. Extrapolate those frames linearly instead.
        anchor = samples[:, :, -4:-3]
        velocity = samples[:, :, -4:-3] - samples[:, :, -5:-4]
        return jnp.concatenate(
            [samples[:, :, :-3], *(anchor + step * velocity for step in (1, 2, 3))], axis=2
        )

    def compute_sample_loss(
        self,
        variables: Variables,
        generate_samples: SampleFunction,
        target: Frames,
        key: PRNGKeyArray,
    ) -> Scalar:
        samples = generate_samples(self.sample_noise(variables["params"], key, len(target), 2))

        velocity_dct = -np.diff(
            make_dct_matrix(self.task.future, self.coefficients), append=np.float32(0)
        )

        def compute_distance(first: Samples, second: Samples) -> Scalar:
            flat = (x.reshape(-1, *x.shape[2:]) for x in jnp.broadcast_arrays(first, second))
            joint_distance = self.objective(*flat, self.task, variables["loss"])  # type: ignore[call-arg, arg-type]
            # The pose distance detects uncoordinated limbs, which per-joint distances cannot.
            difference = first - second
            # Subtract the root's difference if the root moves.
            difference -= difference[..., :1, :] * self.task.travels
            # The spectral distance separates drift from oscillation; per-frame distances cannot.
            spectrum = jnp.einsum("bdtjc,kt->bdkjc", difference, velocity_dct)
            spectral_distance = length(spectrum).mean()
            pose_distance = compute_pose_norm(difference).mean()
            return joint_distance + (pose_distance / 2 + self.rhythm * spectral_distance) / 1000

        return (
            compute_distance(samples, target[:, None])
            - compute_distance(samples[:, :1], samples[:, 1:]) / 2
        )


@register_method("nearest_sampler")
@dataclasses.dataclass(frozen=True)
class NearestSampler(Sampler):
    """A sampler that maximises coverage of the futures, for best-of-N benchmarks.

    Each sample has a learned noise vector, and only the sample nearest to the target is trained.
    """

    codes: int = setting(50, "number of learned noise vectors", low=1)
    jitter: float = setting(
        0.1,
        "standard deviation of each noise vector's random part; 1 disables the learned part",
        high=1,
    )
    final: float = setting(0.5, "weight of the smallest final-frame error among the samples")
    motion: float = setting(10.0, "weight of the difference in mean speed from the target")

    def init(self, key: PRNGKeyArray) -> Variables:
        variables = super().init(key)
        codes = jax.random.normal(jax.random.fold_in(key, 2), (self.codes, 1, NOISE_WIDTH))
        return {**variables, "params": {**variables["params"], "codes": codes}}

    def sample_noise(
        self, params: Variables, key: PRNGKeyArray, batch_size: int, count: int
    ) -> Noise:
        order_key, jitter_key = jax.random.split(key)
        order = jax.random.permutation(order_key, self.codes)[np.arange(count) % self.codes]
        jitter = jax.random.normal(jitter_key, (batch_size, count, NOISE_WIDTH))
        codes = jnp.asarray(params["codes"])[order, 0]
        return (1 - self.jitter**2) ** 0.5 * codes + self.jitter * jitter

    def compute_sample_loss(
        self,
        variables: Variables,
        generate_samples: SampleFunction,
        target: Frames,
        key: PRNGKeyArray,
    ) -> Scalar:
        batch_size, future = target.shape[:2]
        noise = self.sample_noise(variables["params"], key, batch_size, self.codes)
        # The nearest-sample search needs no gradient, and only about 8 frames.
        stride = max(future // 8, 1)
        search_frames = slice((future - 1) % stride, None, stride)
        distances = jax.lax.stop_gradient(
            compute_pose_norm(
                generate_samples(noise, search_frames) - target[:, None, search_frames]
            )
        )
        # Per window: the nearest code on average, the nearest at the end, and one in rotation.
        round_robin_codes = np.arange(batch_size) % self.codes
        code_indices = jnp.stack(
            [distances.mean(-1).argmin(1), distances[..., -1].argmin(1), round_robin_codes], axis=1
        )
        samples = generate_samples(jnp.take_along_axis(noise, code_indices[..., None], axis=1))
        distances = compute_pose_norm(samples[:, :2] - target[:, None])
        # Without a speed term, samples slow down: a mistimed movement costs more than none.
        sample_speeds, target_speeds = (
            length(jnp.diff(x, axis=1)).mean((0, 2)) for x in (samples[:, 2], target)
        )
        mean_target_speed = target_speeds.sum() / max(len(target_speeds), 1)
        speed_error = abs(sample_speeds - mean_target_speed).sum() / future
        return (
            distances[:, 0].mean()
            + self.final * distances[:, 1, -1].mean()
            + self.motion * speed_error
        ) / 1000
