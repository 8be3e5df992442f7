"""Device selection, multi-host initialization and array sharding."""

import contextlib
import json
import logging
import os
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from hmp_jax._internal.batch_shards import DEVICE_AXIS
from hmp_jax._internal.errors import require
from hmp_jax._internal.log_suppression import suppress_output

_BARRIER_TIMEOUT_MS = 24 * 3600 * 1000
# Windows per CPU device. A lower value uses more cores, on less efficient matrix products.
_MIN_CPU_SHARD_SIZE = 8


def _find_largest_divisor(batch_size: int, limit: int) -> int:
    return max(count for count in range(1, max(limit, 1) + 1) if batch_size % count == 0)


def count_cpu_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def configure_cpu_devices(batch_size: int) -> None:
    """Exposes CPU cores as separate devices, which is faster than multithreading each product.

    Does nothing if JAX is already initialized, or if the user has set the number of CPU devices.
    """
    is_set_in_config = jax.config.values["jax_num_cpu_devices"] >= 0
    is_set_in_flags = "device_count" in os.environ.get("XLA_FLAGS", "")
    if is_set_in_config or is_set_in_flags or jax.distributed.is_initialized():
        return
    max_device_count = min(count_cpu_cores(), batch_size // _MIN_CPU_SHARD_SIZE)
    with contextlib.suppress(RuntimeError):  # JAX is already initialized
        jax.config.update(
            "jax_num_cpu_devices", _find_largest_divisor(batch_size, max_device_count)
        )


def initialize_distributed() -> None:
    """Initializes `jax.distributed` if the environment variables indicate a multi-process job."""
    environment = os.environ
    options: dict[str, Any] = {}
    task_count = int(environment.get("SLURM_STEP_NUM_TASKS", "1"))
    # JAX sets TPU_ML_PLATFORM on every TPU host. Outside GKE, only the metadata server lists a
    # slice's hosts, and JAX queries it unless TPU_SKIP_MDS_QUERY is set.
    on_tpu_vm = "TPU_ML_PLATFORM" in environment and not (
        {"TPU_WORKER_HOSTNAMES", "TPU_SKIP_MDS_QUERY"} & environment.keys()
    )
    if "JAX_NUM_PROCESSES" in environment:
        options = {
            "num_processes": int(environment["JAX_NUM_PROCESSES"]),
            "process_id": int(environment["JAX_PROCESS_ID"]),
            "cluster_detection_method": "deactivate",
        }
    elif task_count > 1 and "JAX_LOCAL_DEVICE_IDS" not in environment:
        # JAX would assign one GPU to each task, even to the only task on a node.
        visible_gpus = environment.get("CUDA_VISIBLE_DEVICES", "")
        if visible_gpus and str(task_count) == environment.get("SLURM_STEP_NUM_NODES"):
            options = {"local_device_ids": list(range(visible_gpus.count(",") + 1))}
    has_multiple_hosts = task_count > 1 or "," in environment.get("TPU_WORKER_HOSTNAMES", "")
    has_coordinator = "JAX_COORDINATOR_ADDRESS" in environment
    is_distributed = bool(options) or has_multiple_hosts or on_tpu_vm or has_coordinator
    if is_distributed and not jax.distributed.is_initialized():
        jax.distributed.initialize(**options)


def sync_processes(name: str) -> None:
    """Blocks until all processes reach barrier `name`.

    The timeout is 24 h, whereas collectives and JAX's shutdown time out within minutes.
    """
    if jax.process_count() > 1:
        with suppress_output():
            from orbax.checkpoint import multihost

            multihost.get_barrier_sync_fn()(key=f"hmp_jax_{name}", timeout_ms=_BARRIER_TIMEOUT_MS)


def broadcast_from_primary(value: Any) -> Any:
    """Returns process 0's JSON-serializable `value` in every process. Needs no shared disk."""
    if jax.process_count() == 1:
        return value
    sync_processes("broadcast")
    payload = np.frombuffer(json.dumps(value).encode(), np.uint8)
    byte_count = int(multihost_utils.broadcast_one_to_all(np.int32(len(payload))))
    received = multihost_utils.broadcast_one_to_all(np.resize(payload, byte_count))
    return json.loads(np.asarray(received, np.uint8).tobytes())


def make_data_mesh(devices: Sequence[Any]) -> Mesh:
    # Not `jax.make_mesh`, under whose explicit axes gathering windows by index fails.
    return Mesh(np.array(devices), (DEVICE_AXIS,))


def make_training_mesh(batch_size: int) -> Mesh:
    """Returns the largest mesh whose size divides `batch_size`, with equal devices per process."""
    process_count = jax.process_count()
    require(
        batch_size % process_count == 0,
        f"train.batch_size={batch_size} is not divisible by the process count, {process_count}.",
    )
    devices_per_process = _find_largest_divisor(
        batch_size // process_count, jax.local_device_count()
    )
    if devices_per_process < jax.local_device_count():
        logging.getLogger(__name__).warning(
            "Training on %d of %d devices: train.batch_size=%d is not divisible by their count.",
            devices_per_process * process_count,
            jax.device_count(),
            batch_size,
        )
    return make_data_mesh(
        [
            device
            for process_index in range(process_count)
            for device in jax.local_devices(process_index)[:devices_per_process]
        ]
    )


def make_replicated_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def make_batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(DEVICE_AXIS))


def replicate(tree: Any, mesh: Mesh) -> Any:
    """Copies host arrays, which must be identical in all processes, to every device of `mesh`."""
    return jax.tree.map(
        lambda x: jax.make_array_from_process_local_data(
            make_replicated_sharding(mesh), np.asarray(x)
        ),
        tree,
    )
