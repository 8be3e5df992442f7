"""Declarations of the `model.*` keys that several models share. Each takes the default value."""

from functools import partial
from typing import Any

from hmp_jax._internal.settings import setting

width: Any = partial(setting, meaning="features in each layer", low=1)
blocks: Any = partial(setting, meaning="number of repeated blocks")
coefficients: Any = partial(setting, meaning="number of DCT coefficients", low=1)
dropout: Any = partial(setting, meaning="dropout rate", high=0.99)
unit_mm: Any = partial(setting, meaning="the model's unit of length, in mm", low=1e-6)
