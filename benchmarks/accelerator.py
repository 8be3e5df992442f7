"""A check of a GPU or TPU. It needs no data, and fails if a test or a forecast is wrong.

python -m benchmarks.accelerator --output=FILE.json
"""

import argparse
import subprocess
import sys
import time
from typing import Any

import jax
import numpy as np

import hmp_jax
from benchmarks import peers
from benchmarks.speed import Report
from hmp_jax.forecasting.reference_forecast import make_synthetic_past
from hmp_jax.workflows.costs import make_untrained_forecaster

_TOLERANCE_MM = 0.05  # of the mean absolute difference from the CPU's forecast
_TESTS = (
    "tests/training/test_step.py",
    "tests/models/test_models.py::test_saggb_and_its_graphs_equal_plain_numpy",
    "tests/forecasting/test_batches.py::test_crowd_matches_separate_streams",
    "tests/reporting/test_rendering.py::test_best_median_and_worst_windows_are_in_that_order",
)


def run_tests() -> dict[str, Any]:
    """Runs tests that cover training, saving, restoring, scoring and forecasting on the device."""
    process = subprocess.run([sys.executable, "-m", "pytest", "-q", *_TESTS], capture_output=True)
    return {"passed": not process.returncode, "output": process.stdout.decode().splitlines()[-20:]}


def measure_difference_from_cpu() -> dict[str, float]:
    """Returns each model's mean difference in mm from a plain `jax.jit` on the CPU."""
    forecasters = {"bundled": hmp_jax.load()}
    differences = {}
    for model in ("joint_attention", "saggb"):
        forecasters[model] = make_untrained_forecaster(hmp_jax.get_config(f"{model}:h36m"))
    for name, forecaster in forecasters.items():
        past = make_synthetic_past(forecaster.inference_spec, 8)
        cpu_arguments = jax.device_put((forecaster.variables, past), jax.devices("cpu")[0])
        expected = np.asarray(jax.jit(forecaster.inference_spec.predict)(*cpu_arguments))
        differences[name] = float(np.abs(np.asarray(forecaster(past)) - expected).mean())
    return differences


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", required=True)
    start_time = time.perf_counter()
    report = Report(parser.parse_args().output)
    report.measure("tests", run_tests)
    report.measure("difference_from_cpu_mm", measure_difference_from_cpu)
    for batch_size in (32, 512):
        report.measure(
            f"training saggb at {batch_size}", peers.measure_saggb_training, batch_size, True
        )
    print(f"Finished in {time.perf_counter() - start_time:.0f} s.")
    is_within_tolerance = all(
        difference < _TOLERANCE_MM
        for difference in report.results["difference_from_cpu_mm"].values()
    )
    if not (report.results["tests"]["passed"] and is_within_tolerance):
        raise SystemExit("A test failed, or a forecast differs from the CPU's.")


if __name__ == "__main__":
    main()
