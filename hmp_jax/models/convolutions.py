"""SAGGB's zero-padded 3-tap convolutions, each in the form and layout that suit the backend."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmp_jax._internal.backend import get_backend
from hmp_jax.models.layers import mix_first_axis
from hmp_jax.models.winograd import make_winograd_matrices

# The first two axes are the frame and the batch, in the order that `get_frame_axis` gives.
Features = Float[Array, "_ _ joint width"]
_ROW_ALIGNMENT = 8  # tensor cores need multiples of 8, and XLA would copy operands to pad them


def get_frame_axis() -> int:
    """Returns 1 for an accelerator's convolutions, and 0 for a CPU's products over frames."""
    return int(get_backend().is_accelerator)


def convolve_frames(x: Features, kernel: Float[Array, "3 width width"]) -> Features:
    """Convolves along time, with the features as channels."""
    if get_backend().is_accelerator:
        return jax.lax.conv_general_dilated(
            x,
            kernel[:, None].astype(x.dtype),
            window_strides=(1, 1),
            padding="SAME",
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
        )
    # Larger tiles save more products, but amplify rounding too much for a lower precision.
    tile_size = 5 if jax.config.values["jax_default_matmul_precision"] == "highest" else 2
    input_transform, kernel_transform, output_transform = make_winograd_matrices(len(x), tile_size)
    inputs = mix_first_axis(input_transform, x).reshape(len(kernel_transform), -1, x.shape[-1])
    products = inputs @ mix_first_axis(kernel_transform, kernel)
    return mix_first_axis(output_transform, products.reshape(-1, *x.shape[1:]))


class ShiftedJointConvolution:
    """A convolution along the joints, with time as its channels, as a product with shifted copies.

    The last column of a kernel is the bias.
    """

    def __init__(self, joint_count: int) -> None:
        self.joint_count = joint_count

    def to_layout(self, features: Features) -> Float[Array, "... width"]:
        """Returns the encoder's `features` in the layout that `convolve` takes and returns."""
        return features

    def from_layout(
        self, x: Float[Array, "... width"], frame_count: int
    ) -> Float[Array, "frame batch joint width"]:
        return x

    def convolve(
        self, x: Float[Array, "... width"], kernel: Float[Array, "out_frame 3*frame+1"], skip: bool
    ) -> Float[Array, "... width"]:
        """Convolves `x`. `skip` declares that the caller will add `x` to the rectified result."""
        padded = jnp.pad(x, ((0, 0), (0, 0), (1, 1), (0, 0)))
        shifted = [padded[:, :, tap : tap + self.joint_count] for tap in range(3)]
        # A channel of ones carries the bias, whose gradient then needs no reduction.
        return mix_first_axis(kernel, jnp.concatenate([*shifted, jnp.ones_like(x[:1])]))


def _count_padding_rows(row_count: int) -> int:
    return _ROW_ALIGNMENT - row_count % _ROW_ALIGNMENT


class BandedJointConvolution(ShiftedJointConvolution):
    """The same convolution as one banded matrix: more arithmetic, but no copies of activations.

    The layout has a row for each frame and joint, then rows of ones, which carry the bias.
    """

    def to_layout(self, features: Features) -> Float[Array, "row batch width"]:
        rows = features.reshape(len(features), -1, features.shape[-1]).swapaxes(0, 1)
        padding = (0, _count_padding_rows(len(rows)))
        return jnp.pad(rows, (padding, (0, 0), (0, 0)), constant_values=1)

    def from_layout(
        self, x: Float[Array, "row batch width"], frame_count: int
    ) -> Float[Array, "frame batch joint width"]:
        rows = x[: frame_count * self.joint_count]
        return rows.reshape(frame_count, self.joint_count, *x.shape[1:]).swapaxes(1, 2)

    def convolve(
        self, x: Float[Array, "... width"], kernel: Float[Array, "out_frame 3*frame+1"], skip: bool
    ) -> Float[Array, "... width"]:
        taps = kernel[:, :-1].reshape(len(kernel), 3, -1)
        diagonals = [np.eye(self.joint_count, k=tap - 1, dtype=np.float32) for tap in range(3)]
        # (out frame, out joint, tap, frame, joint), summed over the taps.
        terms = taps[:, None, :, :, None] * np.stack(diagonals, axis=1)[:, :, None]
        banded = terms.sum(2).reshape(len(kernel) * self.joint_count, -1)
        bias = jnp.repeat(kernel[:, -1:], self.joint_count, axis=0)
        matrix = jnp.concatenate([banded, bias], axis=1)
        matrix = jnp.pad(matrix, ((0, 0), (0, len(x) - matrix.shape[1])))
        # The rows of ones reach the next layer through the skip connection, or else through these.
        pass_through = np.zeros((_count_padding_rows(len(matrix)), len(x)), np.float32)
        pass_through[:, -1] = not skip
        return mix_first_axis(jnp.concatenate([matrix, pass_through]).astype(x.dtype), x)


def select_joint_convolution(joint_count: int) -> ShiftedJointConvolution:
    if get_backend().is_accelerator:
        return BandedJointConvolution(joint_count)
    return ShiftedJointConvolution(joint_count)
