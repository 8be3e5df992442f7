"""Device-specific implementation choices for the train step. The equations do not change."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import DTypeLike

from hmp_jax._internal.errors import require


@dataclasses.dataclass(frozen=True)
class Backend:
    """The choices that layers read while a train step is traced. Forecasts use the defaults.

    Attributes:
        is_accelerator: whether operations minimise memory traffic and kernel launches, as a GPU
            or TPU needs, rather than arithmetic, as a CPU needs.
        activation_dtype: the dtype of hidden features. Weights and positions are float32.
    """

    is_accelerator: bool = False
    activation_dtype: DTypeLike = jnp.float32


_active_backend = contextvars.ContextVar("backend", default=Backend())  # noqa: B039
get_backend = _active_backend.get


@contextlib.contextmanager
def use_backend(backend: Backend) -> Iterator[None]:
    """Traces the block with `backend`, and with the matmul precision that its dtype implies."""
    token = _active_backend.set(backend)
    precision = "highest" if backend.activation_dtype == jnp.float32 else "default"
    try:
        with jax.default_matmul_precision(precision):
            yield
    finally:
        _active_backend.reset(token)


def select_backend(precision: str, device: Any) -> Backend:
    """Returns the backend for `train.precision` on `device`.

    With `precision="bfloat16"`, a CPU emulates an accelerator.
    """
    # NVIDIA's GPUs before Ampere, such as the T4 and V100, have no bfloat16 products.
    generation = str(getattr(device, "compute_capability", "")).partition(".")[0]
    is_before_ampere = generation.isdecimal() and int(generation) < 8
    require(
        not (is_before_ampere and precision == "bfloat16"),
        f"train.precision=bfloat16 is not supported by the {device.device_kind}. Use auto.",
    )
    is_accelerator = device.platform != "cpu" or precision == "bfloat16"
    use_bfloat16 = is_accelerator and precision != "float32" and not is_before_ampere
    return Backend(is_accelerator, jnp.bfloat16 if use_bfloat16 else jnp.float32)
