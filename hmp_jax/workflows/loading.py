"""Loading of trained weights from a run directory, a weights file or the package."""

import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hmp_jax._internal.errors import UserError, require
from hmp_jax._internal.storage import WEIGHTS_FILE, PathLike, to_absolute_path
from hmp_jax.config.spec import Spec, parse_config
from hmp_jax.forecasting.forecaster import Forecaster
from hmp_jax.forecasting.reference_forecast import require_same_code
from hmp_jax.forecasting.rollout import InferenceSpec
from hmp_jax.runs.metadata import RunMetadata
from hmp_jax.runs.run_directory import read_run
from hmp_jax.runs.weights import Weights, read_weights

if TYPE_CHECKING:
    from hmp_jax.runs.checkpoints import Checkpoint

_BUNDLED_WEIGHTS_PATH = Path(__file__).parent.parent / "forecasting/humanoid.npz"


def parse_stored_config(metadata: RunMetadata, origin: object) -> Spec:
    """Parses the config in `metadata`. An error names `origin`, the file that it came from."""
    try:
        return parse_config(metadata.config)
    except (UserError, KeyError, TypeError) as error:
        raise UserError(f"{origin} cannot be opened. {error}") from error


def make_inference_spec(spec: Spec, metadata: RunMetadata) -> InferenceSpec:
    method = spec.make_method(metadata.description, metadata.normalisation)
    metadata = dataclasses.replace(metadata, config=spec.config)
    return InferenceSpec(method, metadata, spec.data.future, spec.eval.mirror)


def make_forecaster(weights: Weights, origin: object) -> Forecaster:
    """Returns the forecaster of `weights`, after verifying that they match the model's code."""
    spec = parse_stored_config(weights.metadata, origin)
    inference_spec = make_inference_spec(spec, weights.metadata)
    require_same_code(inference_spec, weights.variables, weights.reference_forecast, origin)
    return Forecaster(inference_spec, weights.variables, weights.loss, weights.calibration)


def select_best_weights(
    checkpoints: "list[Checkpoint]", step_count: int
) -> tuple[Weights, dict[str, Any]]:
    """Returns the best weights on validation, or else the latest, and the training progress."""
    # Orbax is slow to import, and loading a finished run's weights file does not need it.
    from hmp_jax.runs.checkpoints import select_best_checkpoint

    best = select_best_checkpoint(checkpoints)
    progress = {
        "step": best.step,
        "training_seconds": best.seconds,
        "finished": checkpoints[-1].step >= step_count,
    }
    return best.weights, progress


def restore_run(workdir: PathLike) -> tuple[Weights, dict[str, Any]]:
    """Reads the checkpoints in `workdir`, and applies `select_best_weights`."""
    step_count = read_run(workdir)["steps"]
    from hmp_jax.runs.checkpoints import read_checkpoints

    checkpoints = read_checkpoints(to_absolute_path(workdir))
    require(checkpoints, f"{workdir} contains no checkpoint yet.")
    return select_best_weights(checkpoints, step_count)


def find_weights_file(source: PathLike | None) -> PathLike | None:
    """Returns the file that `source` names, or None if it is a directory or does not exist."""
    if source is None or source == "bundled":
        source = _BUNDLED_WEIGHTS_PATH
    path = to_absolute_path(source)
    return path if path.exists() and not path.is_dir() else None


def load_weights(source: PathLike | None = None) -> Weights:
    """Reads a weights file, a run's weights file or, if the run has none, its best checkpoint."""
    path = find_weights_file(source) or find_weights_file(
        to_absolute_path(source or "") / WEIGHTS_FILE
    )
    return read_weights(path) if path else restore_run(source or "")[0]


def load(source: PathLike | None = None) -> Forecaster:
    """Loads a trained model.

    Args:
        source: a run directory or a weights file; by default the bundled weights.

    Returns:
        The forecaster, with a run's best weights on validation, or else its latest.

    Raises:
        UserError: if the weights need a class that is not registered, or one whose code has
            changed so that they no longer reproduce their reference forecast.
    """
    return make_forecaster(load_weights(source), source).with_constant_weights()
