"""An integer hash, for random numbers that cost a few instructions and fuse with their use."""

import jax.numpy as jnp
from jaxtyping import Array, UInt32


def hash_uint32(value: UInt32[Array, " *shape"]) -> UInt32[Array, " *shape"]:
    """MurmurHash3's finaliser: a bijection in which every input bit affects every output bit."""
    value = (value ^ (value >> 16)) * jnp.uint32(0x85EBCA6B)
    value = (value ^ (value >> 13)) * jnp.uint32(0xC2B2AE35)
    return value ^ (value >> 16)
