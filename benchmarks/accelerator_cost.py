"""The memory traffic and kernel launches of a train step on an H100, counted without a GPU.

python -m benchmarks.accelerator_cost --output=FILE.json [--models saggb] [--top=15] [KEY=VALUE ...]

It needs `jax[cuda13]`. XLA cannot autotune without a device, so a real GPU's fusions can differ.
"""

import argparse
import json
import os
from typing import Any

import jax
import numpy as np
from jax.experimental import topologies

from benchmarks.hlo_cost import list_kernels
from benchmarks.training import make_random_table
from hmp_jax import get_config
from hmp_jax._internal.devices import make_data_mesh
from hmp_jax._internal.storage import write_output
from hmp_jax.training.step import compute_state_shapes, make_train_steps
from hmp_jax.workflows.costs import make_placeholder_specs

# XLA's GpuTargetConfigProto, with the figures of NVIDIA's H100 SXM data sheet.
_H100_TARGET = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
runtime_version { major: 13 }
dnn_version_info { major: 9 minor: 12 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132
  fpus_per_core: 128
  clock_rate_ghz: 1.98
  device_memory_size: 84929347584
  memory_bandwidth: 3352320000000
  l2_cache_size: 52428800
  shared_memory_per_core: 233472
  shared_memory_per_block: 49152
  shared_memory_per_block_optin: 232448
  registers_per_core_limit: 65536
  registers_per_block_limit: 65536
  threads_per_warp: 32
  threads_per_block_limit: 1024
  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647
  block_dim_limit_y: 65535
  block_dim_limit_z: 65535
}
"""


def measure_step(model: str, overrides: dict[str, Any], top_count: int) -> dict[str, float]:
    """Compiles a dispatch of `model` on Human3.6M's shape, and returns its cost per step.

    Work that a dispatch does once, such as drawing its batches, is divided among its steps.
    """
    config = get_config(f"{model}:h36m", overrides)
    train_spec = make_placeholder_specs(config, 10**6)[1]
    topology = topologies.get_topology_desc(
        "", "cuda", target_config=_H100_TARGET, topology="1x1x1"
    )
    mesh = make_data_mesh(topology.devices)
    state, packer = compute_state_shapes(train_spec, mesh)
    arguments = state, make_random_table(config), np.int32(0)
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), arguments)
    program = (
        make_train_steps(train_spec, mesh, packer)
        .lower(*shapes)
        .compile({"xla_gpu_autotune_level": 0})
    )
    kernels, host_sync_count = list_kernels(program.as_text() or "")
    step_count = train_spec.get_dispatch_steps(mesh) or 1
    for kernel in sorted(kernels, key=lambda kernel: -kernel.total_bytes)[:top_count]:
        megabytes = kernel.total_bytes / step_count / 1e6
        print(f"{megabytes:8.1f} MB {kernel.launch_count / step_count:5.2f}x {kernel.description}")
    return {
        "gigabytes": round(sum(kernel.total_bytes for kernel in kernels) / step_count / 1e9, 3),
        "kernel_count": round(sum(kernel.launch_count for kernel in kernels) / step_count),
        "host_sync_count": host_sync_count,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", required=True)
    parser.add_argument("--models", nargs="+", default=["saggb", "saggb_td2ip", "joint_attention"])
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[32, 512])
    parser.add_argument("--top", type=int, default=0, help="lists the kernels with most traffic")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    options = parser.parse_args()
    overrides = dict(assignment.split("=", 1) for assignment in options.overrides)
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    jax.config.update("jax_platforms", "cpu")
    jax.devices()  # registers the CUDA plugin
    costs: dict[str, dict[int, dict[str, float]]] = {model: {} for model in options.models}
    for model in options.models:
        for batch_size in options.batch_sizes:
            cost = measure_step(model, overrides | {"train.batch_size": batch_size}, options.top)
            print(f"{model} at batch {batch_size}: {cost}", flush=True)
            costs[model][batch_size] = cost
            write_output(options.output, json.dumps(costs, indent=2))


if __name__ == "__main__":
    main()
