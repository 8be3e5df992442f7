"""Flax models. Each is an encoder and a decoder, registered by name."""

from hmp_jax._internal.registry import Registry
from hmp_jax._internal.settings import setting
from hmp_jax.models.task import Decoder, Encoder, Model, Task

__all__ = ["Decoder", "Encoder", "Model", "Task", "register", "setting"]

MODELS = Registry("model", __name__)
register = MODELS.register
