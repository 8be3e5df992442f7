"""A dataset in memory: its recordings by split, and its description."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require
from hmp_jax.motion.skeleton import Skeleton

SPLITS = ("train", "validation", "test")
# The name suffix of a recording of the rows that a benchmark skips. It comes from the same file, so
# it is excluded from the fingerprint.
ODD_ROWS = "#odd rows"
# The action of recordings that were captured at a much lower rate than the dataset's.
INTERPOLATED = "interpolated"


@dataclasses.dataclass(frozen=True)
class Recording:
    """One continuous motion sequence.

    Attributes:
        name: its source file, for messages and figures.
        positions: in mm.
        action: the row of the results table in which it is scored.
        subject: who performed it, if that is known.
    """

    name: str
    positions: Float[np.ndarray, "frame joint 3"]
    action: str = "all"
    subject: str = ""

    @property
    def digest(self) -> bytes:
        return hashlib.sha256(np.ascontiguousarray(self.positions).data).digest()

    @property
    def short_digest(self) -> str:
        """The identifier that a run stores for each of its training recordings."""
        return self.digest[:6].hex()


@dataclasses.dataclass(frozen=True)
class Description:
    """The properties of a dataset that models and protocols depend on.

    Attributes:
        fps: the true frame rate.
        label_fps: the rate at which the literature labels horizons, where that differs.
        horizons_ms: the literature's table columns.
        actions: the benchmark's actions, in table order.
        missing: files of the benchmark that the source lacks.
        incomplete_actions: the actions those files belong to.
        travels: whether the root moves through the world.
        humanoid: whether every rig was mapped to the common humanoid skeleton.
        unit_mm: the factor from the source's lengths to the stored millimetres.
        fingerprint: a hash of every split's positions.
        file_splits: the split of each file of a `clips` dataset.
        joint_matches: for `data.rig=humanoid`, each distinct joint match as "joints", with the
            names of the "clips" that use it.
    """

    name: str
    skeleton: Skeleton
    fps: float
    label_fps: float | None = None
    horizons_ms: tuple[int, ...] = (100, 200, 400, 600, 800, 1000)
    actions: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    incomplete_actions: tuple[str, ...] = ()
    travels: bool = False
    humanoid: bool = False
    unit_mm: float = 1.0
    note: str = ""
    fingerprint: str = ""
    file_splits: Mapping[str, str] = dataclasses.field(
        default_factory=dict, compare=False, repr=False
    )
    joint_matches: Sequence[Mapping[str, Any]] = dataclasses.field(
        default=(), compare=False, repr=False
    )

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> "Description":
        fields: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in values.items()
        }
        fields["skeleton"] = Skeleton(**values["skeleton"])
        return cls(**fields)


@dataclasses.dataclass(frozen=True)
class MotionData:
    """A dataset in memory.

    Attributes:
        description: its skeleton, rate and unit.
        splits: the recordings of "train", "validation" and "test", where it has them.
    """

    description: Description
    splits: Mapping[str, Sequence[Recording]]

    @classmethod
    def checked(
        cls, description: Description, splits: Mapping[str, Sequence[Recording]]
    ) -> "MotionData":
        """Validates recordings and makes a dataset of them, as a builder's `read` returns it.

        Args:
            description: without a fingerprint, which is added.
            splits: the recordings of "train", "validation" and "test".

        Returns:
            The dataset, without its empty splits.

        Raises:
            UserError: for a wrong shape, for NaN, and for a recording that is in two splits.
        """
        limits.check_fps("The dataset", description.fps)
        locations: dict[bytes, tuple[str, str]] = {}
        fingerprint = hashlib.sha256()
        for split in SPLITS:
            for recording in splits.get(split, ()):
                name = recording.name
                positions = recording.positions
                shape = (len(description.skeleton), 3)
                require(
                    positions.shape[1:] == shape,
                    f"{name} has shape {positions.shape}; expected (frames, {shape[0]}, 3).",
                )
                invalid_frames = np.flatnonzero(~np.isfinite(positions).all((1, 2)))
                require(
                    not invalid_frames.size,
                    f"{name} has NaN or infinity in frames {invalid_frames[:5]}.",
                )
                digest = recording.digest
                other_split, other_name = locations.setdefault(digest, (split, name))
                require(
                    other_split == split,
                    f"{other_name} ({other_split}) and {name} ({split}) are the same recording, "
                    "so scores would not be on held-out motion. Replace or remove one.",
                )
                if not name.endswith(ODD_ROWS):
                    fingerprint.update(f"{split}/{recording.action}".encode() + digest)
        description = dataclasses.replace(description, fingerprint=fingerprint.hexdigest()[:16])
        return cls(description, {split: splits[split] for split in SPLITS if splits.get(split)})

    @classmethod
    def from_arrays(
        cls,
        *,
        train: Sequence[ArrayLike],
        test: Sequence[ArrayLike],
        validation: Sequence[ArrayLike] = (),
        fps: float,
        skeleton: Skeleton | None = None,
        unit_mm: float = 1.0,
        travels: bool = False,
    ) -> "MotionData":
        """Makes a dataset from arrays, without TFDS.

        Args:
            train: recordings of shape (frames, joints, 3).
            test: recordings to score on.
            validation: recordings to select the checkpoint and calibrate radii on.
            fps: their frame rate.
            skeleton: names and parents of the joints; by default they are only numbered.
            unit_mm: millimetres per unit of the arrays.
            travels: whether joint 0 is a root that moves through the world.

        Returns:
            The dataset, for the `data` argument of `train_and_evaluate`.

        Raises:
            UserError: as `checked` does.
        """
        splits = {
            split: [
                Recording(f"{split}[{index}]", np.asarray(array, np.float32) * np.float32(unit_mm))
                for index, array in enumerate(arrays)
            ]
            for split, arrays in zip(SPLITS, (train, validation, test), strict=True)
        }
        first_shapes = [recording.positions.shape for recording in splits["train"][:1]]
        require(
            first_shapes and len(first_shapes[0]) == 3,
            "`train` must be a list of arrays of shape (frames, joints, 3), got "
            + (f"a first item of shape {first_shapes[0]}." if first_shapes else "an empty list."),
        )
        skeleton = skeleton or Skeleton.make_numbered(splits["train"][0].positions.shape[1])
        return cls.checked(
            Description("arrays", skeleton, fps, unit_mm=unit_mm, travels=travels), splits
        )

    def split(self, name: str) -> Sequence[Recording]:
        require(name in self.splits, f"The {name} split of {self.description.name} is empty.")
        return self.splits[name]

    def require_fingerprint(self, expected: str, workdir: object, source: object = "") -> None:
        """Raises a `UserError` unless this is the dataset of the run in `workdir`."""
        actual = self.description.fingerprint
        if actual != expected:
            reason = f"its fingerprint is {actual}; expected {expected}."
            raise make_changed_data_error(workdir, source, reason)

    def with_holdout(self, file_number: int) -> "MotionData":
        """Moves each action's training file with that number to a new validation split."""
        require(
            "validation" not in self.splits,
            f"data.holdout={file_number} is only for CMU: {self.description.name} has a "
            "validation split.",
        )
        train = self.split("train")
        validation = [
            recording for recording in train if recording.name.endswith(f"_{file_number}.txt")
        ]
        require(validation, f"data.holdout={file_number}, but no training file has that number.")
        remaining = [
            recording
            for recording in train
            if not recording.name.removesuffix(ODD_ROWS).endswith(f"_{file_number}.txt")
        ]
        return self.checked(
            self.description, {**self.splits, "train": remaining, "validation": validation}
        )


def make_changed_data_error(workdir: object, source: object, reason: str) -> UserError:
    """Returns the error for a `source` that no longer yields the dataset of a stored run."""
    subject = f"data.source={source}" if source else "The dataset"
    return UserError(
        f"The data has changed since the run in {workdir} began. {subject} now reads differently: "
        f"{reason} Pass the original with --config.data.source, or train in another --workdir."
    )
