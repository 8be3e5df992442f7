"""Joint positions from 3DPW's pickles."""

import numpy as np
from jaxtyping import Float

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require
from hmp_jax.formats.restricted_pickle import load_restricted, rebuild_array


def read_people(name: str, content: bytes) -> list[Float[np.ndarray, "frame 24 3"]]:
    """Returns each person's joints in mm, relative to the pelvis."""
    try:
        record = load_restricted(content)
        people = [rebuild_array(person) for person in record["jointPositions"]]
    except Exception as error:  # a corrupt pickle raises arbitrary exceptions
        raise UserError(f"{name} is not a pickle with `jointPositions` arrays.") from error
    require(people, f"{name} has an empty `jointPositions`; expected at least one person.")
    for person in people:
        require(
            person.shape[1:] == (72,),
            f"{name}: `jointPositions` has shape {person.shape}; expected (frames, 72).",
        )
    limits.check_clip_size(name, sum(map(len, people)), 24)
    joints = [person.reshape(-1, 24, 3) * 1000 for person in people]
    return [(person - person[:, :1]).astype(np.float32) for person in joints]
