"""One recording in its source's joints, units, axes and frame rate."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from hmp_jax._internal import limits
from hmp_jax._internal.arguments import (
    reject_argument,
    require_type,
    to_float,
    to_float_array,
    to_integer,
)
from hmp_jax._internal.errors import require
from hmp_jax.motion.layouts import get_layout_skeleton
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.motion.table_style import TableStyle

if TYPE_CHECKING:
    from hmp_jax.motion.rig import Rig


class Animation(NamedTuple):
    """The rig, channel values and header text of a BVH file."""

    rig: "Rig"
    values: Float[np.ndarray, "frame channel"]
    hierarchy: str  # the text of the HIERARCHY section, which is written back verbatim
    frame_time: str


class FileStyle(NamedTuple):
    """The conventions of a TRC, C3D or table file, so that a forecast can continue it."""

    first_frame: int = 1
    start_seconds: float = 0.0
    decimals: int = 6
    integer_step: float = 0.0  # of a C3D file that stores integers
    source_labels: tuple[tuple[str, str], ...] = ()  # pairs of a layout's name and the file's label
    table: TableStyle = TableStyle()
    screen_axes: tuple[str, ...] = ()  # POINT:X_SCREEN and Y_SCREEN of a C3D file; "" if absent


@dataclasses.dataclass(frozen=True, eq=False)
class SourceFile:
    """The file that a clip was read from, so that appending preserves its other content."""

    extension: str
    content: bytes = dataclasses.field(repr=False)
    fps: float | None = None  # the argument that it was read with
    point_indices: Mapping[str, int] = dataclasses.field(default_factory=dict)  # by joint name
    frame_count: int = 0  # of the clip as it was read from an NPZ file


@dataclasses.dataclass(frozen=True, eq=False)
class Clip:
    """Joint positions over time. NaN, or the mask of a masked array, marks a missing joint.

    Attributes:
        positions: in the source's unit and axes.
        joint_names: one unique name for each joint.
        fps: frames per second.
        parents: each joint's parent or -1, if the source has a hierarchy.
        radii: for a forecast, the distance within which each true position should lie.
        animation: the channels of a clip read from BVH.
        unit_mm: millimetres per unit of `positions`, if the file declares its unit.
        style: the conventions of a clip read from TRC, C3D or a table.
        source: the file that it was read from, for appending. A forecast has none.
    """

    positions: Float[np.ndarray, "frame joint 3"]
    joint_names: tuple[str, ...]
    fps: float
    parents: tuple[int, ...] = ()
    radii: Float[np.ndarray, "frame joint"] | None = None
    animation: Animation | None = None
    unit_mm: float | None = None
    style: FileStyle | None = None
    source: SourceFile | None = None

    def __post_init__(self) -> None:
        positions = to_float_array("positions", self.positions)
        names = tuple(map(str, _to_tuple("joint_names", self.joint_names)))
        require(
            positions.shape[1:] == (len(names), 3),
            f"positions must have shape (frames, {len(names)}, 3) for {len(names)} joint_names, "
            f"got {positions.shape}.",
        )
        parents = _to_tuple("parents", self.parents)
        parents = tuple(to_integer("Each of parents", parent) for parent in parents)
        object.__setattr__(self, "parents", parents)
        object.__setattr__(self, "fps", to_float("fps", self.fps))
        if self.radii is not None:
            object.__setattr__(self, "radii", to_float_array("radii", self.radii))
        if self.unit_mm is not None:
            object.__setattr__(self, "unit_mm", to_float("unit_mm", self.unit_mm, 0, 1e12))
        limits.check_clip_size("The clip", *positions.shape[:2])
        limits.check_fps("The clip", self.fps)
        require(
            not np.isinf(positions).any(),
            "positions must be finite, or NaN for a missing joint, got infinity.",
        )
        duplicates = [name for name, count in Counter(names).items() if count > 1]
        require(
            not duplicates, f"joint_names must be unique, got duplicates: {', '.join(duplicates)}."
        )
        object.__setattr__(self, "positions", positions)
        object.__setattr__(self, "joint_names", names)

    @classmethod
    def from_trusted_fields(cls, *fields: object) -> "Clip":
        """Builds a clip without validation, for forecasts: they are valid, and numerous."""
        clip = object.__new__(cls)
        vars(clip).update(zip(cls.__dataclass_fields__, fields, strict=False))
        return clip

    @classmethod
    def from_layout(cls, positions: ArrayLike, layout: str, fps: float) -> "Clip":
        """Builds a clip from an array whose joints are in a well-known order.

        Args:
            positions: (frames, joints, 3), in any unit and axes.
            layout: such as "h36m17", "coco17", "smpl" or "mediapipe".
            fps: the frame rate.

        Returns:
            The clip, with that layout's names and parents.

        Raises:
            UserError: for an unknown layout, or another number of joints than it has.
        """
        require_type("layout", layout, str, "the name of a layout")
        array = to_float_array("positions", positions)
        skeleton = get_layout_skeleton(layout, *array.shape[1:2])
        return cls(array, skeleton.names, fps, skeleton.parents)

    @functools.cached_property
    def skeleton(self) -> Skeleton:
        return Skeleton(self.joint_names, self.parents or (-1,) * len(self.joint_names))

    def count_frames_until(self, seconds: float) -> int:
        """Returns the number of frames up to and including `seconds`; all for infinity."""
        seconds = to_float("seconds", seconds)
        duration = (len(self.positions) - 1) / self.fps
        require(
            0 <= seconds <= duration + 1 / self.fps or seconds == np.inf,
            f"The forecast's start time must be in [0, {duration:.2f}] s, the clip's duration, "
            f"got {seconds}.",
        )
        return round(min(seconds, duration) * self.fps) + 1

    def prepend_clip(self, earlier: "Clip | None") -> "Clip":
        """Prepends the frames of `earlier`. Their radii are zero if it has none."""
        if earlier is None:
            return self
        positions = np.concatenate([earlier.positions, self.positions])
        radii = None
        if self.radii is not None or earlier.radii is not None:
            radii = np.zeros(positions.shape[:2])
            start = len(earlier.positions)
            radii[:start] = 0 if earlier.radii is None else earlier.radii
            radii[start:] = np.nan if self.radii is None else self.radii
        return dataclasses.replace(self, positions=positions, radii=radii, animation=None)

    def convert_unit(self, factor: float, unit_mm: float) -> "Clip":
        """Multiplies all lengths by `factor`, which gives them the unit `unit_mm`."""
        return dataclasses.replace(
            self,
            positions=self.positions * factor,
            radii=None if self.radii is None else self.radii * factor,
            animation=None,
            unit_mm=unit_mm,
            style=None if self.style is None else self.style._replace(integer_step=0.0),
        )

    def until(self, frame: int) -> "Clip":
        """Truncates the clip.

        Args:
            frame: the index of the first frame to exclude.

        Returns:
            A clip of the frames before it.
        """
        frame = to_integer("frame", frame)
        animation = self.animation
        if animation is not None:
            animation = animation._replace(values=animation.values[:frame])
        radii = None if self.radii is None else self.radii[:frame]
        return dataclasses.replace(
            self, positions=self.positions[:frame], radii=radii, animation=animation
        )


def _to_tuple(parameter: str, values: object) -> tuple:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable):
        reject_argument(parameter, values, "a sequence with an item for each joint")
    return tuple(values)
