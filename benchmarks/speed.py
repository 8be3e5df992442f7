"""Runs the speed benchmarks, each in a separate process, and writes one JSON file.

python -m benchmarks.speed --output=FILE.json [--parts peers live] [--models saggb pgbig]
"""

import argparse
import json
import os
from collections.abc import Callable
from typing import Any

from benchmarks import live, training
from benchmarks.timing import describe_machine, run_in_subprocess
from hmp_jax._internal.storage import write_output
from hmp_jax.config import discovery

PARTS = ("peers", "live", "neighbour", "models")


class Report:
    """Results by name. The file is rewritten after each measurement, so a failure loses none."""

    def __init__(self, output: str) -> None:
        os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU
        self._output = output
        self.results: dict[str, Any] = {}
        self.measure("machine", describe_machine)

    def measure(self, name: str, function: Callable[..., dict[str, Any]], *arguments: Any) -> None:
        self.results[name] = run_in_subprocess(function, *arguments)
        print(name, self.results[name], flush=True)
        write_output(self._output, json.dumps(self.results, indent=2))


def main() -> None:
    models = list(discovery.list_shipped_files("configs"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", required=True)
    parser.add_argument("--parts", nargs="+", default=PARTS, choices=PARTS)
    parser.add_argument("--models", nargs="*", default=models, choices=models)
    parser.add_argument("--batch-size", type=int, default=32, help="of the comparison with PyTorch")
    options = parser.parse_args()
    report = Report(options.output)
    if "peers" in options.parts:
        from benchmarks import peers

        for model in ("saggb", "joint_attention"):
            report.measure(f"one forecast of {model}", peers.measure_forecast_latency, model)
        report.measure("training saggb", peers.measure_saggb_training, options.batch_size)
    if "live" in options.parts:
        report.measure("live", live.measure_live)
    if "neighbour" in options.parts:
        report.measure("steps a second, on one core", training.measure_step_rate, True)
        report.measure("steps a second, on all cores", training.measure_step_rate, False)
    if "models" in options.parts:
        for model in options.models:
            report.measure(model, training.measure_model, model)


if __name__ == "__main__":
    main()
