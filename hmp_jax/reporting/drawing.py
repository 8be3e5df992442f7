"""Shared Matplotlib helpers: projection, stick figures, label escaping and saving."""

import io
from collections.abc import Sequence
from pathlib import PurePath

import matplotlib
import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from hmp_jax._internal.errors import require_choice
from hmp_jax._internal.storage import PathLike, write_output
from hmp_jax.reporting.scenes import Scene

IMAGE_FORMATS = ("png", "pdf", "svg")


def escape_label(text: str) -> str:
    """Escapes `$`, which starts mathtext, and a leading `_`, which hides a legend entry."""
    if text.startswith("_"):
        text = "\u200b" + text
    return text.replace("$", r"\$")


def make_projection(
    scene: Scene, azimuth: float = 50, elevation: float = 10
) -> Float[np.ndarray, "3 2"]:
    """Returns an orthographic projection from the body's front right. Angles are in degrees."""
    yaw, pitch = np.radians([azimuth, elevation])
    right = [np.cos(yaw), -np.sin(yaw), 0]
    up = [np.sin(yaw) * np.sin(pitch), np.cos(yaw) * np.sin(pitch), np.cos(pitch)]
    return (np.array([right, up]) @ scene.compute_body_axes()).T


def select_bone_colours(scene: Scene, colours: Sequence[str]) -> list[str]:
    """Returns `colours[1]` for each bone of the right side, and `colours[0]` for the others."""
    return [colours[1] if is_right else colours[0] for is_right in scene.is_right_bone]


def draw_stick_figure(
    axes: Axes,
    scene: Scene,
    pose: Float[np.ndarray, "joint 2"],
    colours: Sequence[str],
    line_width: float = 2.0,
) -> LineCollection:
    lines = LineCollection(
        list(pose[scene.bones]),
        colors=select_bone_colours(scene, colours),
        linewidths=line_width,
        capstyle="round",
    )
    axes.add_collection(lines)
    return lines


def picture_bytes(figure: Figure, kind: str) -> bytes:
    """Encodes `figure` in the file format `kind`: "png", "pdf" or "svg"."""
    require_choice("picture format", kind, IMAGE_FORMATS)
    buffer = io.BytesIO()
    with matplotlib.rc_context({"pdf.fonttype": 42}):  # publishers reject the default Type 3 fonts
        figure.savefig(buffer, format=kind, dpi=130)
    return buffer.getvalue()


def save_figure(figure: Figure, path: PathLike) -> None:
    write_output(path, picture_bytes(figure, PurePath(path).suffix.lower()[1:]))
