"""The shard of a training batch that one device, or one tile on a device, is processing."""

import contextlib
import contextvars
import dataclasses
from collections.abc import Iterator

from jaxtyping import Array, Int, PRNGKeyArray

DEVICE_AXIS = "data"  # the named axis along which training maps devices


@dataclasses.dataclass(frozen=True)
class BatchShard:
    index: Int[Array, ""]  # in [0, count), in batch order
    count: int  # the number of equally sized shards in the batch
    batch_key: PRNGKeyArray  # identical in all shards


_current_shard: contextvars.ContextVar[BatchShard | None] = contextvars.ContextVar(
    "shard", default=None
)
get_current_shard = _current_shard.get


@contextlib.contextmanager
def use_shard(shard: BatchShard) -> Iterator[None]:
    """Exposes `shard` to layers, so that their random numbers do not depend on the sharding."""
    token = _current_shard.set(shard)
    try:
        yield
    finally:
        _current_shard.reset(token)
