"""The weights file: a trained model in one NPZ of plain arrays, loaded without pickle."""

import io
import json
from typing import Any, NamedTuple

import numpy as np
from flax import traverse_util

from hmp_jax._internal.errors import require
from hmp_jax._internal.storage import PathLike, read_file
from hmp_jax.formats.numpy_files import read_npz
from hmp_jax.runs.metadata import RunMetadata
from hmp_jax.runs.migrations import add_format_version, parse_versioned_json, upgrade_weight_trees

Tree = dict[str, Any]


class Weights(NamedTuple):
    metadata: RunMetadata
    variables: Tree  # the model's variables
    loss: Tree = {}  # the trained parameters of the loss
    calibration: Tree = {}  # of the prediction radii
    reference_forecast: Tree = {}  # the reference forecast, computed by the code that trained them


def serialize_weights(weights: Weights) -> bytes:
    metadata = add_format_version("weights", weights.metadata.without_private_fields().to_json())
    trees = {
        "record": np.frombuffer(json.dumps(metadata).encode(), np.uint8),
        "variables": weights.variables,
        "loss": weights.loss,
        "calibration": weights.calibration,
        "witness": weights.reference_forecast,
    }
    content = io.BytesIO()
    np.savez(content, **traverse_util.flatten_dict(trees, sep="/"))
    return content.getvalue()


def read_weights(path: PathLike) -> Weights:
    arrays = read_npz(str(path), read_file(path))
    require("record" in arrays, f"{path} is not a weights file of hmp-jax.")
    metadata = parse_versioned_json("weights", arrays.pop("record").tobytes(), path)
    trees = upgrade_weight_trees(traverse_util.unflatten_dict(arrays, sep="/"))
    return Weights(
        RunMetadata.from_json(metadata),
        *(trees.get(name, {}) for name in ("variables", "loss", "calibration", "witness")),
    )
