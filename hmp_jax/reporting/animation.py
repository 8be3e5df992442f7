"""Renders a scene as a GIF or an MP4, at real speed."""

import contextlib
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path, PurePath

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from PIL import GifImagePlugin, Image, ImageChops

from hmp_jax._internal.errors import require
from hmp_jax._internal.storage import PathLike, write_output
from hmp_jax.motion.resampling import change_frame_rate
from hmp_jax.reporting.drawing import (
    draw_stick_figure,
    escape_label,
    make_projection,
    select_bone_colours,
)
from hmp_jax.reporting.scenes import OBSERVED_COLOURS, RUN_COLOURS, TARGET_COLOUR, Scene

_FPS = 25  # GIF delays are multiples of 10 ms, and players slow down much higher rates
_SIZE_PIXELS = 480, 360
_DPI = 100
_AXES_HEIGHT_FRACTION = 0.92  # the title takes the remainder


def render_frames(scene: Scene) -> Iterator[Image.Image]:
    """Yields the images lazily, since a minute of them would take gigabytes."""
    projection = make_projection(scene, azimuth=60, elevation=14)
    points = scene.points
    size_inches = np.divide(_SIZE_PIXELS, _DPI)
    figure = Figure(tuple(size_inches), dpi=_DPI)
    canvas = FigureCanvasAgg(figure)
    axes = figure.add_axes((0, 0, 1, _AXES_HEIGHT_FRACTION))
    axes.set_axis_off()
    low = (points @ projection).min(0)
    high = (points @ projection).max(0)
    axes_inches = size_inches * [1, _AXES_HEIGHT_FRACTION]
    half_extent = 0.58 * max((high - low) / axes_inches) * axes_inches
    centre = (low + high) / 2
    axes.set(
        xlim=(centre[0] - half_extent[0], centre[0] + half_extent[0]),
        ylim=(centre[1] - half_extent[1], centre[1] + half_extent[1]),
    )
    if scene.has_root_motion:
        lines = np.array([[(x, -1, 0), (x, 1, 0)] for x in np.linspace(-1, 1, 13)])
        grid = np.concatenate([lines, lines[..., [1, 0, 2]]]) * half_extent[0]
        floor_centre = [*(points.min(0) + points.max(0))[:2] / 2, points[:, 2].min()]
        segments = list((grid + floor_centre) @ projection)
        axes.add_collection(LineCollection(segments, colors="#dadce0", linewidths=0.8))

    tracks = [
        (label, frames, colours, 2.2)
        for (label, frames), colours in zip(scene.forecasts.items(), cycle(RUN_COLOURS))
    ]
    if scene.target is not None:
        tracks.insert(0, ("truth", scene.target, (TARGET_COLOUR, "#c9cdd2"), 4.0))
    stick_figures = []
    for row, (label, future, colours, line_width) in enumerate(tracks):
        poses = (
            change_frame_rate(np.concatenate([scene.past, future]), scene.fps, _FPS) @ projection
        )
        collection = draw_stick_figure(axes, scene, poses[0], colours, line_width)
        stick_figures.append((collection, poses, colours))
        figure.text(0.02, 0.87 - 0.055 * row, escape_label(label), color=colours[0], fontsize=9)
    figure.text(0.02, 0.95, escape_label(scene.title), fontsize=8)
    time_label = figure.text(0.98, 0.87, "", ha="right", fontsize=9)
    frame_count = len(stick_figures[0][1])
    for frame in range(frame_count):
        horizon_seconds = frame / _FPS - (len(scene.past) - 1) / scene.fps
        is_future = horizon_seconds > 1e-6
        time_label.set_text(
            f"forecast, +{1000 * horizon_seconds:.0f} ms" if is_future else "observed"
        )
        for collection, poses, colours in stick_figures:
            shades = colours if is_future else OBSERVED_COLOURS
            collection.set_color(select_bone_colours(scene, shades))
            collection.set_segments(list(poses[frame, scene.bones]))
        canvas.draw()
        yield Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def _encode_gif(images: Iterator[Image.Image]) -> Iterator[bytes]:
    """Encodes the changed region of each image in turn. Pillow's `save_all` buffers all images."""
    options = {"duration": 1000 // _FPS, "include_color_table": True, "disposal": 1}
    previous = None
    for image in images:
        if previous is None:
            yield from GifImagePlugin.getheader(image.quantize(), info={"loop": 0})[0]
            box = (0, 0, *image.size)
        else:
            box = ImageChops.difference(image, previous).getbbox() or (0, 0, 1, 1)
        patch = image.crop(box).quantize(method=Image.Quantize.FASTOCTREE)
        yield from GifImagePlugin.getdata(patch, box[:2], **options)
        previous = image
    yield b";"  # the GIF trailer


def save_animation(scene: Scene, path: PathLike) -> None:
    """Writes an MP4 if `path` ends in `.mp4`, and otherwise a GIF."""
    if PurePath(path).suffix.lower() != ".mp4":
        return write_output(path, b"".join(_encode_gif(render_frames(scene))))
    require(
        shutil.which("ffmpeg"),
        f"Writing {path} needs ffmpeg on the PATH. Install it, or write a .gif file.",
    )
    command = "ffmpeg -v error -f rawvideo -pix_fmt rgb24 -s {}x{} -r {} -i - -pix_fmt yuv420p"
    with tempfile.TemporaryDirectory() as directory:
        video_path = Path(directory) / "scene.mp4"
        arguments = [*command.format(*_SIZE_PIXELS, _FPS).split(), str(video_path)]
        with subprocess.Popen(arguments, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as ffmpeg:
            assert ffmpeg.stdin
            with contextlib.suppress(BrokenPipeError):  # ffmpeg's stderr has the cause
                ffmpeg.stdin.writelines(image.tobytes() for image in render_frames(scene))
            stderr = ffmpeg.communicate()[1].decode(errors="replace")
        require(
            not ffmpeg.returncode,
            f"ffmpeg failed with exit status {ffmpeg.returncode} for {path}: {stderr}",
        )
        return write_output(path, video_path.read_bytes())
