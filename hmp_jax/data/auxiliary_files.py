"""Finding the NPZ and JSON files of a dataset that are not recordings."""

import re
from collections.abc import Sequence

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError
from hmp_jax.data.sources import Member
from hmp_jax.formats.mediapipe.reading import ImageLandmarksError, parse_detections
from hmp_jax.formats.numpy_files import list_npz_keys
from hmp_jax.formats.smpl_parameters import has_only_body_shape

JSON_FILES = re.compile(r"\.jsonl?$", re.IGNORECASE)
_WORLD_LANDMARKS = re.compile(rb'[wW]orld_?[lL]andmarks"\s*:')


def find_auxiliary_json(members: Sequence[Member]) -> dict[str, str]:
    """Returns the names of the JSON files without world landmarks, each with a warning or "".

    A file that names world landmarks is not among them, so that reading it reports any fault.
    """
    warnings = {}
    for member in members:
        if not JSON_FILES.search(member.name) or member.size > limits.MAX_FILE_BYTES:
            continue
        content = member.read()
        try:
            if not _WORLD_LANDMARKS.search(content):
                parse_detections(member.name, content)
        except UserError as error:
            warnings[member.name] = str(error) if isinstance(error, ImageLandmarksError) else ""
    return warnings


def find_body_shape_files(members: Sequence[Member]) -> list[str]:
    """Returns the names of body models, and of AMASS's `shape.npz` and `*_stagei.npz` files."""
    return [
        member.name
        for member in members
        if member.name.lower().endswith(".npz")
        and has_only_body_shape(list_npz_keys(member.name, member.read()))
    ]
