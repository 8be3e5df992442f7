"""The metadata that defines a trained model, apart from its weights."""

import copy
import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

from hmp_jax._internal.errors import UserError
from hmp_jax.data.dataset import Description
from hmp_jax.models.task import Normalisation


@dataclasses.dataclass(frozen=True, eq=False)
class RunMetadata:
    """What a run, a checkpoint or a weights file stores besides arrays.

    Attributes:
        config: the config, as nested dictionaries.
        description: of the training dataset.
        normalisation: measured on the training split, or inherited from the initial weights.
        start: a label for the weights that `train.init` named when the run began.
        kept_keys: keys added or revised since the run began, whose stored values it resumes with.
        training_digests: of its training and validation recordings; empty if they are unknown.
    """

    config: dict[str, Any]
    description: Description
    normalisation: Normalisation
    start: str = ""
    kept_keys: Sequence[str] = ()
    training_digests: Sequence[str] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "config": self.config,
            "dataset": dataclasses.asdict(self.description),
            "normalisation": dataclasses.asdict(self.normalisation),
            "start": self.start,
            "kept_keys": list(self.kept_keys),
            "seen": list(self.training_digests),
        }

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "RunMetadata":
        try:
            return cls(
                values["config"],
                Description.from_json(values["dataset"]),
                Normalisation.from_json(values["normalisation"]),
                values["start"],
                values["kept_keys"],
                values["seen"],
            )
        except (KeyError, TypeError, AttributeError) as error:
            raise UserError(f"The stored config or skeleton is corrupt: {error!r}.") from error

    def without_private_fields(self) -> "RunMetadata":
        """Returns a copy without local paths and file names, for files that may be shared."""
        config = copy.deepcopy(self.config)
        for key, value in config["data"].items():
            is_path = isinstance(value, str) and os.path.isabs(os.path.expanduser(value))
            config["data"][key] = "" if is_path or key == "source" else value
        config["train"]["init"] = self.start
        description = dataclasses.replace(self.description, file_splits={}, joint_matches=())
        return dataclasses.replace(self, config=config, description=description)
