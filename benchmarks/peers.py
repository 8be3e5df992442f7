"""The models' speed against the same networks in PyTorch and ONNX Runtime.

In the results, the key "ours" is this library.
"""

import io
import os
import statistics
import warnings
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

from benchmarks.timing import Job, time_interleaved
from benchmarks.torch_joint_attention import MirroredEnsemble
from benchmarks.torch_saggb import SAGGB, make_training_step
from benchmarks.training import EPOCH_WINDOW_COUNT, make_random_table, make_training_job
from hmp_jax import Forecaster, get_config
from hmp_jax._internal import devices
from hmp_jax.workflows.costs import make_untrained_forecaster

Forecast = Callable[[], np.ndarray]


def _get_torch_device() -> str | None:
    """Returns PyTorch's name for JAX's default device, or None if PyTorch cannot use it."""
    device = {"cpu": "cpu", "gpu": "cuda"}.get(jax.default_backend())
    if device == "cuda" and not torch.cuda.is_available():
        warnings.warn(
            f"PyTorch {torch.__version__} cannot use this GPU, so it is not timed. To time it, "
            "install a build of PyTorch for the same CUDA version as JAX.",
            stacklevel=1,
        )
        return None
    return device


def _make_torch_model(forecaster: Forecaster) -> Any:
    """Returns the PyTorch version of the network of `forecaster`, with its weights."""
    task = forecaster.inference_spec.method.task
    params = forecaster.variables["params"]
    model = forecaster.config.model
    if model.name == "saggb":
        return SAGGB(task, model.width, model.blocks).copy_from(params).to(_get_torch_device())
    return MirroredEnsemble(task, model, params).to(_get_torch_device())


def _make_onnx_job(torch_model: Any, past: np.ndarray) -> Forecast:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    graph = io.BytesIO()
    options = onnxruntime.SessionOptions()
    torch.onnx.export(torch_model.eval(), (torch.from_numpy(past),), verbose=False).save(graph)
    options.intra_op_num_threads = devices.count_cpu_cores()
    session = onnxruntime.InferenceSession(graph.getvalue(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {session.get_inputs()[0].name: past})[0]


def measure_forecast_latency(model: str) -> dict[str, Any]:
    """Times one float32 forecast: one forward pass of SAGGB, or four of the default model."""
    config = get_config(f"{model}:h36m", {"eval.mirror": model != "saggb"})
    forecaster = make_untrained_forecaster(config)
    device = _get_torch_device()
    past = np.asarray(make_random_table(config).frames[None, :10])
    torch_models = {}
    if device:
        mode = None if device == "cpu" else "reduce-overhead"
        torch_models["pytorch_eager"] = _make_torch_model(forecaster)
        torch_models["pytorch_compiled"] = torch.compile(_make_torch_model(forecaster), mode=mode)
    torch.backends.cudnn.allow_tf32 = False

    def make_torch_forecast(torch_model: Any) -> Forecast:
        return torch.inference_mode()(
            lambda: torch_model(torch.from_numpy(past).to(device)).cpu().numpy()
        )

    jobs = {name: make_torch_forecast(torch_model) for name, torch_model in torch_models.items()}
    if device == "cpu":
        jobs["onnx_runtime"] = _make_onnx_job(torch_models["pytorch_eager"], past)
    jax_forecast = np.asarray(forecaster(past))
    differences = {name: float(np.abs(job() - jax_forecast).max()) for name, job in jobs.items()}
    times = time_interleaved(jobs | {"ours": lambda: np.asarray(forecaster(past))}, 9, 30)
    latencies = {name: 1000 * statistics.median(durations) for name, durations in times.items()}
    return {
        "latency_median_ms": latencies,
        "ratio": {name: latencies[name] / latencies["ours"] for name in jobs},
        "largest_difference_mm": differences,
    }


def measure_saggb_training(batch_size: int, quick: bool = False) -> dict[str, Any]:
    """Times the same loss and AdamW step in JAX and PyTorch, without augmentation or an EMA.

    On a CPU, `quick` runs fewer rounds and skips `torch.compile`, which takes minutes there.
    """
    overrides = {f"augment.{key}": 0 for key in ("mirror", "resample", "tilt", "shift")}
    overrides |= {"optimizer.average": 0, "train.batch_size": batch_size}
    config = get_config("saggb:h36m", overrides | {"optimizer.name": "adamw"})
    devices.configure_cpu_devices(batch_size)
    is_cpu = jax.default_backend() == "cpu"
    step_count = max(160 // batch_size, 1) if is_cpu else 100
    quick = quick and is_cpu
    frames = torch.tensor(make_random_table(config).frames, device=_get_torch_device())

    forecaster = make_untrained_forecaster(config)
    torch.backends.cudnn.benchmark = True

    def make_torch_job(use_compiler: bool) -> Job:
        step = make_training_step(_make_torch_model(forecaster), frames, batch_size, use_compiler)
        return lambda: [step() for _ in range(step_count)][-1].item()

    train, _ = make_training_job(config)
    jobs = {"pytorch_eager": make_torch_job(False)} if _get_torch_device() else {}
    if jobs and not quick:
        jobs["pytorch_compiled"] = make_torch_job(True)
    times = time_interleaved(jobs | {"ours": lambda: train(step_count)}, 2 if quick else 7)
    rates = {
        name: step_count * batch_size / statistics.median(durations)
        for name, durations in times.items()
    }
    return {
        "batch_size": batch_size,
        "train_windows_per_second": rates,
        "ratio": {name: rates["ours"] / rates[name] for name in jobs},
        "epoch_seconds": EPOCH_WINDOW_COUNT / rates["ours"],
        "torch": torch.__version__,
    }
