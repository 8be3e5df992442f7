"""Static figures of poses: the strip, a joint's trajectory and attention graphs."""

from itertools import cycle

import numpy as np
from jaxtyping import Float
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from hmp_jax._internal.errors import require_choice
from hmp_jax.reporting.drawing import draw_stick_figure, escape_label, make_projection
from hmp_jax.reporting.scenes import OBSERVED_COLOURS, RUN_COLOURS, TARGET_COLOUR, Frames, Scene

_TARGET_COLOURS = (TARGET_COLOUR, TARGET_COLOUR)


def pose_strip(scene: Scene) -> Figure:
    """Draws a row per forecast: the last observed pose, then each horizon over its target."""
    projection = make_projection(scene)
    body_joints = np.unique(scene.bones)
    frame_indices = [horizon["frame"] - 1 for horizon in scene.horizons]
    reference = next(iter(scene.forecasts.values())) if scene.target is None else scene.target

    def select_columns(future: Frames) -> Float[np.ndarray, "column joint 3"]:
        return np.stack([scene.past[-1], *future[frame_indices]])

    # Each column is centred on the reference pose, so that a translation error stays visible.
    centres = np.nanmean(select_columns(reference)[:, body_joints], axis=1) * [1, 1, 0]

    def project_columns(future: Frames) -> Float[np.ndarray, "column joint 2"]:
        return (select_columns(future) - centres[:, None]) @ projection

    rows = {label: project_columns(forecast) for label, forecast in scene.forecasts.items()}
    reference_poses = project_columns(reference)
    column_count = len(reference_poses)
    points = np.stack([reference_poses, *rows.values()])[:, :, body_joints].reshape(-1, 2)
    low = np.nanmin(points, 0)
    high = np.nanmax(points, 0)
    cell_height = 1.18 * max(high[1] - low[1], 0.4 * (high[0] - low[0]))
    cell_width = max(1.05 * (high[0] - low[0]), 0.5 * cell_height)
    width_inches = max(2.3 * column_count * cell_width / cell_height, 6)
    height_inches = 2.3 * len(rows) + 0.8
    figure = Figure((width_inches, height_inches))
    axes = figure.add_axes(
        (0.01, 0.45 / height_inches, 0.98, 1 - 0.8 / height_inches), aspect="equal"
    )
    for row, ((label, poses), colours) in enumerate(zip(rows.items(), cycle(RUN_COLOURS))):
        label_y = high[1] + 0.06 * cell_height - row * cell_height
        axes.text(low[0], label_y, escape_label(label), color=colours[0])
        for column, pose in enumerate(poses):
            offset = np.array([column * cell_width, -row * cell_height])
            is_future = column > 0
            if is_future and scene.target is not None:
                target_pose = reference_poses[column] + offset
                draw_stick_figure(axes, scene, target_pose, _TARGET_COLOURS, 3).set_alpha(0.55)
            shades = colours if is_future else OBSERVED_COLOURS
            draw_stick_figure(axes, scene, pose + offset, shades, 1.7)

    column_labels = ["observed"]
    for horizon in scene.horizons:
        label = f"{horizon['label_ms']} ms"
        if horizon["label_ms"] != horizon["real_ms"]:
            label += f"\n(really {horizon['real_ms']})"
        column_labels.append(label)
    bottom = low[1] - (len(rows) - 0.96) * cell_height
    for column, label in enumerate(column_labels):
        axes.text(column * cell_width, bottom, label, ha="center", va="top")
    axes.set(
        xlim=(min(low[0], -cell_width / 2), low[0] + column_count * cell_width),
        ylim=(bottom, high[1] + 0.13 * cell_height),
    )
    axes.set_axis_off()
    title = f"{scene.title}; right side lighter"
    if scene.target is not None:
        title += ", truth in grey"
    figure.suptitle(escape_label(title), fontsize=9, y=1 - 0.08 / height_inches)
    return figure


def joint_trajectory(scene: Scene, joint: str | None = None) -> Figure:
    """Plots the path and coordinates of `joint`, by default the one with the largest range."""
    futures = dict(scene.forecasts)
    colours = [dark for dark, _ in RUN_COLOURS]
    if scene.target is not None:
        futures = {"truth": scene.target} | futures
        colours.insert(0, TARGET_COLOUR)
    names = scene.skeleton.names
    joint = joint or names[np.nanargmax(np.ptp(next(iter(futures.values())), axis=0).sum(-1))]
    require_choice("joint", joint, names)
    figure = Figure((11, 3), layout="constrained")
    side_axes, *coordinate_axes = figure.subplots(1, 4)
    times = 1000 * np.arange(scene.future_frame_count + 1) / scene.fps
    for (label, frames), colour in zip(futures.items(), cycle(colours)):
        displacements = np.concatenate([scene.past[-1:], frames]) - scene.past[-1]
        left, backward, up = scene.compute_body_axes() @ displacements[:, names.index(joint)].T
        side_axes.plot(-backward, up, ".-", color=colour, label=escape_label(label))
        coordinates = {"forward": -backward, "left": left, "up": up}
        for axes, (name, values) in zip(coordinate_axes, coordinates.items(), strict=True):
            axes.plot(times, values, color=colour)
            axes.set(xlabel="real time, ms", title=name)
    side_axes.set(xlabel="forward", ylabel="up", title="from the side")
    side_axes.set_aspect("equal", "datalim")
    side_axes.legend(fontsize=8)
    figure.suptitle(
        escape_label(f"{joint}, from where it was last observed: {scene.title}"), fontsize=10
    )
    return figure


def attention_graphs(
    scene: Scene, graphs: Float[np.ndarray, "block joint joint"], edges: int = 25
) -> Figure:
    """Draws each block's `edges` strongest edges on the last observed pose, above its matrix."""
    pose = scene.past[-1] @ make_projection(scene, azimuth=20)
    nodes = pose[scene.skeleton.modelled]
    figure = Figure((2.1 * len(graphs) + 0.5, 5.6), layout="constrained")
    grid = figure.subplots(2, len(graphs), squeeze=False, height_ratios=(3, 2))
    for block, (graph, (pose_axes, matrix_axes)) in enumerate(zip(graphs, grid.T, strict=True)):
        draw_stick_figure(pose_axes, scene, pose, _TARGET_COLOURS)
        weights = np.abs(graph) * (1 - np.eye(len(graph)))
        pairs = np.stack(np.unravel_index(np.argsort(weights, axis=None)[-edges:], graph.shape), 1)
        line_widths = 2 * (weights[*pairs.T] / max(weights.max(), 1e-9))
        pose_axes.add_collection(
            LineCollection(list(nodes[pairs]), colors="#c5221f", linewidths=line_widths, alpha=0.7)
        )
        pose_axes.scatter(
            *nodes.T,
            s=2 + 60 * weights.mean(0) / max(weights.mean(0).max(), 1e-9),
            color="#0b57d0",
            zorder=3,
        )
        pose_axes.set(title=f"block {block + 1}", aspect="equal")
        pose_axes.set_axis_off()
        matrix_axes.imshow(graph, cmap="Blues")
        matrix_axes.set(xlabel="key joint", ylabel="query joint" if block == 0 else "")
    figure.suptitle(
        escape_label(f"{scene.title}; dots grow with the attention a joint gets"), fontsize=9
    )
    return figure
