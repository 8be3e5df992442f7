import os

import jax
import pytest

from hmp_jax import get_config
from hmp_jax._internal import devices

SLURM = {"SLURM_STEP_NUM_NODES": "2", "CUDA_VISIBLE_DEVICES": "0,1,2,3"}


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, []),
        ({"TPU_ML_PLATFORM": "JAX"}, [{}]),
        ({"TPU_ML_PLATFORM": "JAX", "TPU_SKIP_MDS_QUERY": "1"}, []),
        ({"TPU_ML_PLATFORM": "JAX", "TPU_WORKER_HOSTNAMES": "localhost"}, []),
        ({"TPU_ML_PLATFORM": "JAX", "TPU_WORKER_HOSTNAMES": "a,b"}, [{}]),
        (SLURM | {"SLURM_STEP_NUM_TASKS": "2"}, [{"local_device_ids": [0, 1, 2, 3]}]),
        (SLURM | {"SLURM_STEP_NUM_TASKS": "8"}, [{}]),
        (SLURM | {"SLURM_STEP_NUM_TASKS": "1"}, []),
    ],
)
def test_distributed_initialization_follows_environment(monkeypatch, environment, expected):
    calls = []
    monkeypatch.setattr(os, "environ", environment)
    monkeypatch.setattr(jax.distributed, "initialize", lambda **options: calls.append(options))
    devices.initialize_distributed()
    assert calls == expected


@pytest.mark.parametrize(
    ("process_count", "local_device_count", "mesh_size"), [(1, 8, 5), (2, 4, 4), (1, 4, 4)]
)
def test_mesh_size_divides_batch_size(monkeypatch, process_count, local_device_count, mesh_size):
    monkeypatch.setattr(jax, "process_count", lambda: process_count)
    monkeypatch.setattr(jax, "local_device_count", lambda: local_device_count)
    monkeypatch.setattr(
        jax,
        "local_devices",
        lambda process: [(process, index) for index in range(local_device_count)],
    )
    monkeypatch.setattr(devices, "make_data_mesh", list)
    mesh = devices.make_training_mesh(get_config("eqmotion").train.batch_size)
    assert mesh == [
        (process_index, index)
        for process_index in range(process_count)
        for index in range(mesh_size // process_count)
    ]
