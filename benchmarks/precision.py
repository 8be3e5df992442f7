"""The validation error that bfloat16 training adds, from pairs of runs with the same seed.

python -m benchmarks.precision --config=MODEL:cmu --workdir=DIR [--seeds=3] [KEY=VALUE ...]

On a CPU, `train.precision=bfloat16` runs an accelerator's train step with bfloat16 activations.
"""

import argparse

import numpy as np
from tabulate import tabulate

import hmp_jax
from hmp_jax.reporting.tables import format_column_labels, select_horizons


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True)
    parser.add_argument("--workdir", required=True)
    parser.add_argument("--seeds", type=int, default=3, help="the number of pairs of runs")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    options = parser.parse_args()
    if options.seeds < 2:
        parser.error(f"--seeds must be at least 2 for a standard deviation, got {options.seeds}.")
    overrides = dict(assignment.split("=", 1) for assignment in options.overrides)
    errors: dict[str, list[list[float]]] = {"float32": [], "bfloat16": []}
    for seed in range(options.seeds):
        for precision in errors:
            run_overrides = {"seed": seed, "train.precision": precision, "eval.split": "validation"}
            config = hmp_jax.get_config(options.config, overrides | run_overrides)
            results = hmp_jax.train_and_evaluate(config, f"{options.workdir}/{precision}_{seed}")
            assert results
            protocol = results["protocol"]
            errors[precision].append(select_horizons(results["mpjpe"]["average"], protocol))
    rows = errors | {"difference": np.subtract(errors["bfloat16"], errors["float32"])}
    cells = []
    for name, errors_by_seed in rows.items():
        statistics = zip(np.mean(errors_by_seed, 0), np.std(errors_by_seed, 0, ddof=1), strict=True)
        cells.append([name, *(f"{mean:.3f} ± {std:.3f}" for mean, std in statistics)])
    print(tabulate(cells, ["mm", *format_column_labels(protocol)], "github"))


if __name__ == "__main__":
    main()
