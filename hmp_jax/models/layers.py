"""Layers that several models share."""

import functools
import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmp_jax._internal.backend import get_backend
from hmp_jax._internal.batch_shards import DEVICE_AXIS, get_current_shard
from hmp_jax._internal.hashing import hash_uint32
from hmp_jax.models.task import Frames, Past

DIRECTION_AXIS = "direction"  # the named axis along which TD2IP maps its passes

# Products that carry positions stay in float32 when the rest run in bfloat16.
exact_einsum = functools.partial(jnp.einsum, precision="highest")


# Flax traces a weight's initializer at every use, to check its shape. A jitted one is traced once.
lecun_normal = jax.jit(nn.initializers.lecun_normal(), static_argnums=1)


def make_uniform_initializer(fan_in: int) -> nn.initializers.Initializer:
    """Returns U(+-1/sqrt(fan_in)), PyTorch's default initializer for weights and biases."""
    bound = fan_in**-0.5
    return lambda key, shape, dtype=jnp.float32: jax.random.uniform(  # type: ignore[return-value]
        key, shape, dtype, -bound, bound
    )


def matmul(x: Float[Array, "*batch a"], kernel: Float[Array, "a b"]) -> Float[Array, "*batch b"]:
    """`x @ kernel` in the dtype of `x`, in a form whose gradient transposes no activations."""
    kernel = kernel.astype(x.dtype)
    return jnp.einsum("na,ba->nb", x.reshape(-1, x.shape[-1]), kernel.T).reshape(*x.shape[:-1], -1)


def cast_activations(x: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
    """Casts `x` to the backend's dtype for hidden features, which the layers here preserve."""
    return x.astype(get_backend().activation_dtype)


def broadcast_to_mapped_axes(
    matrix: Float[Array | np.ndarray, "*shape"], x: Array
) -> Float[Array, "*shape"]:
    """Broadcasts `matrix` along the axes over which `x` is vmapped. It is free outside `vmap`.

    Their product is then a batched one. Otherwise XLA transposes `x` before it and again after.
    """
    if not isinstance(x, jax.core.Tracer):
        return matrix  # type: ignore[return-value]
    return jnp.where(False, jax.lax.stop_gradient(x)[(0,) * x.ndim], matrix)


def mix_first_axis(
    matrix: Float[Array | np.ndarray, "b a"], x: Float[Array, "a ..."]
) -> Float[Array, "b ..."]:
    """Applies `matrix` along the first axis of `x`, which needs no transpose."""
    if jax.export.is_symbolic_dim(x.size):
        return jnp.tensordot(matrix, x, 1)  # slower, but ONNX export corrupts the reshapes below
    # With `@`, a product of two stored weights is folded by NumPy while tracing.
    return jnp.asarray(broadcast_to_mapped_axes(matrix, x) @ x.reshape(len(x), -1)).reshape(
        -1, *x.shape[1:]
    )


class Linear(nn.Module):
    """A dense layer along the last axis, by default with PyTorch's initialisation.

    `freeze_bias` stops the bias's gradient. Set it if a following normalisation cancels the bias.
    """

    width: int
    use_bias: bool = True
    kernel_init: nn.initializers.Initializer | None = None
    bias_init: nn.initializers.Initializer | None = None
    freeze_bias: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "*batch a"]) -> Float[Array, "*batch b"]:
        default_init = make_uniform_initializer(x.shape[-1])
        y = matmul(
            x, self.param("kernel", self.kernel_init or default_init, (x.shape[-1], self.width))
        )
        if not self.use_bias:
            return y
        bias = self.param("bias", self.bias_init or default_init, (self.width,)).astype(y.dtype)
        return y + (jax.lax.stop_gradient(bias) if self.freeze_bias else bias)


def compute_inverse_rms(x: Float[Array, "*batch width"]) -> Float[Array, "*batch 1"]:
    """Returns the factor by which RMSNorm scales each token, in float32."""
    return jax.lax.rsqrt(jnp.mean(jnp.square(x.astype(jnp.float32)), -1, keepdims=True) + 1e-6)


def rms_normalise(x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
    """RMSNorm without a gain, which the linear layer after it absorbs."""
    return (x * compute_inverse_rms(x)).astype(x.dtype)


@jax.custom_jvp
def relu(x: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
    """A ReLU whose derivative reads its output, so that a product need not also store `x`."""
    return jnp.maximum(x, 0)


relu.defjvps(lambda tangent, output, _: jnp.where(output > 0, tangent, 0))


class Dropout(nn.Module):
    """Dropout whose mask is a hash of the element index: cheap, and independent of sharding.

    With `batch_axis=None`, the whole batch shares one mask.
    """

    rate: float
    batch_axis: int | None

    def __call__(self, x: Float[Array, " *shape"], train: bool) -> Float[Array, " *shape"]:
        if not train or not self.rate:
            return x
        shard = get_current_shard() if self.has_rng("masks") else None
        stride, seed = jax.random.key_data(self.make_rng("masks" if shard else "dropout"))[-2:]
        # Each row concatenates the shard's windows, so the element index needs no division.
        rows = x.reshape(math.prod(x.shape[: self.batch_axis or 0]), -1)
        row, column = jnp.indices(rows.shape, jnp.uint32, sparse=True)
        if shard and self.batch_axis is not None:
            row = row * shard.count + shard.index.astype(jnp.uint32)
        element_index = row * rows.shape[1] + column
        keep_mask = hash_uint32(element_index * (stride | 1) + seed) >= jnp.uint32(
            self.rate * 2**32
        )
        return jnp.where(keep_mask, rows / (1 - self.rate), 0).reshape(x.shape)


def _is_mapped(axis: str) -> bool:
    """Returns whether the named `axis` is bound. In a user's training loop, none may be."""
    try:
        return bool(jax.lax.axis_size(axis))
    except NameError:
        return False


class BatchNorm(nn.Module):
    """PyTorch's batch normalisation over `axes`, both directions of TD2IP, and all devices.

    Flax's stores the biased variance, which at batch size 16 scales each layer's output up by 3%
    at evaluation.
    """

    axes: tuple[int, ...] = (0,)
    variable_shape: tuple[int, ...] | None = None  # default: the input's, with `axes` reduced to 1

    @nn.compact
    def __call__(self, x: Float[Array, " *shape"], train: bool) -> Float[Array, " *shape"]:
        shape = tuple(1 if axis in self.axes else size for axis, size in enumerate(x.shape))
        variable_shape = self.variable_shape or shape
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, variable_shape)
        running_variance = self.variable("batch_stats", "variance", jnp.ones, variable_shape)
        mean = running_mean.value.reshape(shape)
        variance = running_variance.value.reshape(shape)
        # A variance's derivative by its own mean is zero, so that path is not differentiated.
        centre = jax.lax.stop_gradient(x.mean(self.axes, keepdims=True)) if train else mean
        if train:
            mapped_axes = tuple(filter(_is_mapped, (DIRECTION_AXIS, DEVICE_AXIS)))
            local_variance = ((x - centre) ** 2).mean(self.axes, keepdims=True)
            # One collective for both moments, taken about the running mean to avoid cancellation.
            shift = x.mean(self.axes, keepdims=True) - mean
            shift, second_moment = jax.lax.pmean(
                jnp.stack([shift, local_variance + shift**2]), mapped_axes
            )
            mean = mean + shift
            variance = jnp.maximum(second_moment - shift**2, 0)
            sample_count = x.size // math.prod(shape) * jax.lax.axis_size(mapped_axes)
            unbiased = variance.reshape(variable_shape) * sample_count / max(sample_count - 1, 1)
            if not self.is_initializing():
                running_mean.value = 0.9 * running_mean.value + 0.1 * mean.reshape(variable_shape)
                running_variance.value = 0.9 * running_variance.value + 0.1 * unbiased
        scale = self.param("scale", nn.initializers.ones, variable_shape).reshape(shape)
        scale *= jax.lax.rsqrt(variance + 1e-5)
        # With the mean inside the bias, the gradient sums over the batch twice, not three times.
        bias = self.param("bias", nn.initializers.zeros, variable_shape).reshape(shape)
        return (x - centre) * scale + (bias - (mean - centre) * scale)


def pad_with_last_pose(past: Past, length: int) -> Frames:
    return past[:, np.minimum(np.arange(length), past.shape[1] - 1)]


def make_summation_matrix(frames: range, past: int) -> Float[np.ndarray, "frame step"]:
    """Returns the matrix that sums per-frame steps into offsets from the last observed frame."""
    step = np.array(frames)
    frame = step[:, None]
    is_forward_step = (past <= step) & (step <= frame)
    is_backward_step = (frame <= step) & (step < past - 1)
    return is_forward_step.astype(np.float32) - is_backward_step
