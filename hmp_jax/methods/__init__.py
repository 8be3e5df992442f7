"""Training methods, each a network with its objective, and the API for custom ones."""

from hmp_jax._internal.settings import setting
from hmp_jax.methods.ensemble import Ensemble
from hmp_jax.methods.losses import Loss, register_loss
from hmp_jax.methods.method import Batch, Method, Outcome, register_method
from hmp_jax.methods.sampling import Sampler
from hmp_jax.methods.supervised import Supervised

__all__ = [
    "Batch", "Ensemble", "Loss", "Method", "Outcome", "Sampler", "Supervised", "register_loss",
    "register_method", "setting",
]  # fmt: skip
