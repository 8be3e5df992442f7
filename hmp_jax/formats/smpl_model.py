"""Reading a user's SMPL, SMPL-H or SMPL-X body model from an NPZ file."""

import numpy as np

from hmp_jax._internal.errors import require
from hmp_jax._internal.storage import PathLike, read_file
from hmp_jax.formats.numpy_files import read_numeric_arrays
from hmp_jax.motion.smpl import SMPL_BODY, BodyModel

MODEL_NAMES = {24: "SMPL", 52: "SMPL-H", 55: "SMPL-X"}  # by joint count
_KEYS = ("v_template", "shapedirs", "J_regressor")
# In SMPL-X, expression components follow the shape components: 10 + 10 in 1.0, 300 + 100 in 1.1.
_SMPLX_SHAPE_COUNTS = {20: 10, 400: 300}


def read_body_model(path: PathLike) -> BodyModel:
    """Reads the arrays that determine the body joints. Other entries are not parsed."""
    name = f"body_model={path}"
    require(
        str(path).lower().endswith(".npz"),
        f"{name} is not an NPZ file. Pickles are not loaded: use the model's NPZ release, or save "
        f"its {', '.join(_KEYS)} as dense arrays with numpy.savez.",
    )
    arrays = read_numeric_arrays(name, read_file(path), _KEYS)
    missing_keys = [key for key in _KEYS if key not in arrays]
    require(not missing_keys, f"{name} is not a body model: it has no {', '.join(missing_keys)}.")
    template, shape_directions, regressor = (arrays[key] for key in _KEYS)
    require(
        regressor.ndim == 2
        and len(regressor) in MODEL_NAMES
        and shape_directions.ndim == 3
        and template.shape == shape_directions.shape[:2] == (regressor.shape[1], 3),
        f"{name}: v_template, shapedirs and J_regressor have shapes {template.shape}, "
        f"{shape_directions.shape} and {regressor.shape}; expected (vertices, 3), "
        "(vertices, 3, coefficients) and (24, 52 or 55, vertices).",
    )
    body_regressor = regressor[: len(SMPL_BODY)].astype(float)
    shape_basis = np.tensordot(body_regressor, shape_directions, 1)
    if MODEL_NAMES[len(regressor)] == "SMPL-X":
        shape_basis = shape_basis[..., : _SMPLX_SHAPE_COUNTS.get(shape_basis.shape[2])]
    return BodyModel(str(path), len(regressor), body_regressor @ template, shape_basis)
