"""Serialises a scene into a self-contained HTML page, on which `viewer.js` draws it in 3D."""

import base64
import dataclasses
import html
import json
import string
from importlib import resources
from itertools import cycle
from typing import Any

import numpy as np
from jaxtyping import Float

from hmp_jax._internal.storage import PathLike, write_output
from hmp_jax.reporting.scenes import OBSERVED_COLOURS, RUN_COLOURS, TARGET_COLOUR, Frames, Scene

# The approximate rate of stored frames, between which the page interpolates. Higher is more exact,
# and makes the page larger.
_STORED_FPS = 30
# The budget of int16 values, which keeps a page below 300 kB. Samples are dropped to meet it.
_MAX_VALUE_COUNT = 95_000
_MAX_QUANTIZED_VALUE = 32_000
_MISSING_VALUE = -32_768  # encodes NaN


@dataclasses.dataclass(frozen=True)
class Page:
    """A complete HTML page. A notebook displays it inline as the last value of a cell.

    Attributes:
        html: the page's source.
        title: the scene's title.
    """

    html: str = dataclasses.field(repr=False)
    title: str

    def save(self, path: PathLike) -> None:
        """Writes the page as one self-contained file."""
        write_output(path, self.html)

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="{html.escape(self.title)}" srcdoc="{html.escape(self.html)}" '
            'sandbox="allow-scripts" style="width:100%;height:560px;border:0"></iframe>'
        )


def viewer(scene: Scene) -> Page:
    """Renders the scene as an interactive 3D page, with playback and an orbiting camera.

    Args:
        scene: from `scenes.clip_scene` or `scenes.dataset_scene`.

    Returns:
        A page with the observed motion, the target and each forecast, with its radii and samples.
    """
    assets = resources.files("hmp_jax.reporting")
    page = string.Template((assets / "viewer.html").read_text("utf-8")).substitute(
        title=html.escape(scene.title),
        scene=json.dumps(_serialize_scene(scene)).replace("<", "\\u003c"),
        script=(assets / "viewer.js").read_text("utf-8"),
    )
    return Page(page, scene.title)


def _serialize_scene(scene: Scene) -> dict[str, Any]:
    """Returns the page's data. Positions are in the body's axes, as base64 of quantised int16."""
    stride = max(round(scene.fps / _STORED_FPS), 1)
    points = scene.points
    rotation = scene.compute_body_axes().T
    origin = np.array([*(points.min(0) + points.max(0))[:2] / 2, points[:, 2].min()])
    radius = max(np.linalg.norm(points - origin, axis=1).max(), 1e-9)
    quantization_step = 2 * radius / _MAX_QUANTIZED_VALUE
    past_indices = np.arange(len(scene.past) - 1, -1, -stride)[::-1]
    # Index 0 is the last observed pose.
    frame_count = scene.future_frame_count
    future_indices = np.unique([*range(0, frame_count, stride), frame_count])

    def encode_values(values: Float[np.ndarray, "..."]) -> str:
        scaled = np.clip(values / quantization_step, -_MAX_QUANTIZED_VALUE, _MAX_QUANTIZED_VALUE)
        quantized = np.nan_to_num(scaled, nan=_MISSING_VALUE).round().astype("<i2")
        return base64.b64encode(quantized.tobytes()).decode()

    def encode_poses(frames: Frames) -> str:
        return encode_values((frames - origin) @ rotation)

    def encode_future(frames: Frames) -> str:
        return encode_poses(np.concatenate([scene.past[-1:], frames])[future_indices])

    samples = scene.sample_futures()
    future_size = len(future_indices) * scene.past[0].size
    # The target has `future_size` values, and a forecast with its radii under 1.4 times as many.
    tracks_size = future_size * (1 + 1.4 * len(scene.forecasts))
    sample_budget = _MAX_VALUE_COUNT - scene.past[past_indices].size - tracks_size
    max_sample_count = max(int(sample_budget / future_size / max(len(samples), 1)), 0)
    tracks: list[dict[str, Any]] = []
    if scene.target is not None:
        tracks.append(
            {
                "label": "truth",
                "colours": [TARGET_COLOUR, "#c2c7cd"],
                "poses": encode_future(scene.target),
                "samples": [],
                "isTarget": True,
            }
        )
    for (label, frames), colours in zip(scene.forecasts.items(), cycle(RUN_COLOURS)):
        radii = None
        if label in scene.radii:
            radii = encode_values(np.pad(scene.radii[label], ((1, 0), (0, 0)))[future_indices])
        track_samples = samples.get(label, ())[:max_sample_count]
        tracks.append(
            {
                "label": label,
                "colours": colours,
                "poses": encode_future(frames),
                "radii": radii,
                "samples": [encode_future(sample) for sample in track_samples],
            }
        )
    return {
        "names": scene.skeleton.names,
        "bones": np.column_stack([scene.bones, scene.is_right_bone]).tolist(),
        "pastTimes": ((past_indices - past_indices[-1]) / scene.fps).tolist(),
        "futureTimes": (future_indices / scene.fps).tolist(),
        "past": {"colours": OBSERVED_COLOURS, "poses": encode_poses(scene.past[past_indices])},
        "tracks": tracks,
    }
