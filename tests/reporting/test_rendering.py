import dataclasses
import shutil
import weakref

import numpy as np
import pytest
from builders import make_humanoid_bvh
from PIL import Image, ImageSequence

import hmp_jax
from hmp_jax import UserError
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.reporting import animation
from hmp_jax.reporting.charts import error_by_horizon
from hmp_jax.reporting.drawing import make_projection, picture_bytes, save_figure
from hmp_jax.reporting.poses import pose_strip
from hmp_jax.reporting.scenes import clip_scene, dataset_scene
from hmp_jax.runs.run_directory import read_log, read_results
from hmp_jax.workflows import rendering


@pytest.fixture
def render_axes(cli, tiny_run, tmp_path, monkeypatch):
    """Returns a function that runs `render` on the tiny run, and returns the figure's axes."""
    figures = []

    def record_figure(figure, path):
        figures.append(figure)
        save_figure(figure, path)

    def render_axes(figure_name):
        flags = f"--workdir={tiny_run}", f"--figure={figure_name}", f"--output={tmp_path}/a.png"
        cli("render", *flags, "--action=boxing", "--window=3", "--joint=left_wrist")
        assert Image.open(tmp_path / "a.png").width > 300
        return figures.pop().axes

    monkeypatch.setattr(rendering, "save_figure", record_figure)
    return render_axes


def test_charts_plot_run_results(render_axes, tiny_run):
    results = read_results(tiny_run)
    log = read_log(tiny_run)
    errors = results["mpjpe"]["boxing"]
    expected_lines = {
        "horizon": [results["mpjpe_zero_velocity"]["boxing"], errors],
        "curves": [
            [row[key] for row in log if key in row] for key in ("train_mpjpe", "validation_mpjpe")
        ],
        "time": [[errors[frame]] for frame in (1, 3, 7, 9, 13, 24)],
    }
    for figure_name, expected in expected_lines.items():
        assert [list(line.get_ydata()) for line in render_axes(figure_name)[0].lines] == expected


@pytest.mark.slow
def test_feature_map_plots_every_window(render_axes, tiny_run):
    target_points, forecast_points = (
        collection.get_offsets() for collection in render_axes("features")[0].collections
    )
    assert len(target_points) == len(forecast_points) == read_results(tiny_run)["windows"]["boxing"]


@pytest.mark.slow
def test_pose_figures_show_selected_window(render_axes, trained):
    forecaster = trained[0]
    recordings = hmp_jax.load_data(forecaster.config).splits["test"]
    boxing = next(recording for recording in recordings if recording.action == "boxing")
    past, target = np.split(boxing.positions[3:38], [10])
    wrist = forecaster.skeleton.names.index("left_wrist")
    heights = [line.get_ydata()[1:] for line in render_axes("trajectory")[3].lines]
    expected = np.array([target, forecaster(past)])[:, :, wrist, 1] - past[-1, wrist, 1]
    np.testing.assert_allclose(heights, expected, atol=0.05)
    matrix = render_axes("graphs")[1].images[0].get_array()
    np.testing.assert_allclose(matrix, forecaster.graphs(past)[0], atol=1e-4)
    # After the observed pose, the target and the forecast alternate for each horizon.
    _, *poses = (np.array(lines.get_segments()) for lines in render_axes("strip")[0].collections)
    errors = [np.abs(a - b).mean() for a, b in zip(poses[::2], poses[1::2], strict=True)]
    assert len(errors) == 6
    assert 0 < errors[0] < errors[3] / 2


def test_gif_encoding_streams_frames_and_drops_none(scene, tmp_path, monkeypatch):
    render_frames = animation.render_frames
    references = []
    live_counts = []
    last_frame = None

    def track_frames(scene):
        nonlocal last_frame
        for image in render_frames(scene):
            references.append(weakref.ref(image))
            live_counts.append(sum(reference() is not None for reference in references))
            last_frame = np.asarray(image, int)
            yield image

    monkeypatch.setattr(animation, "render_frames", track_frames)
    animation.save_animation(scene, tmp_path / "a.gif")
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames == len(references) > 30
        assert max(live_counts) <= 3
        gif.seek(gif.n_frames - 1)
        assert np.abs(np.asarray(gif.convert("RGB")) - last_frame).max() < 64


def test_output_extension_selects_format(cli, tiny_run, tmp_path):
    for name, signature in (("a.pdf", b"%PDF"), ("a.SVG", b"<?xml"), ("a.gif", b"GIF89")):
        cli("render", "--workdir", tiny_run, "--window=3", "--output", tmp_path / name)
        assert (tmp_path / name).read_bytes().startswith(signature)
    frames = ImageSequence.Iterator(Image.open(tmp_path / "a.gif"))
    assert sum(frame.info["duration"] for frame in frames) == 35 * 40  # real time at 25 Hz


@pytest.mark.parametrize(
    ("flags", "output_name", "expected"),
    [
        (["--action=boxin"], "a.png", "'boxing'"),
        (["--window=999"], "a.png", "0 to 231"),
        (["--figure=sigma"], "a.png", "No run learned"),
        ([], "a.xyz", "output format"),
    ],
)
def test_render_rejects_invalid_arguments(
    run_failing_cli, tiny_run, tmp_path, flags, output_name, expected
):
    output = tmp_path / output_name
    assert expected in run_failing_cli("render", "--workdir", tiny_run, *flags, "--output", output)


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="needs ffmpeg")
@pytest.mark.slow
def test_clip_renders_as_mp4(cli, tmp_path):
    (tmp_path / "a.bvh").write_text(make_humanoid_bvh())
    cli("render", tmp_path / "a.bvh", "--output", tmp_path / "a.mp4")
    assert (tmp_path / "a.mp4").read_bytes()[4:8] == b"ftyp"


def test_best_median_and_worst_windows_are_in_that_order(tiny_run):
    forecaster = hmp_jax.load(tiny_run)
    data = hmp_jax.load_data(forecaster.config)
    results = read_results(tiny_run)
    errors = []
    for window in ("best", 7, "worst"):
        scene = dataset_scene({"a": forecaster}, results, data, "boxing", window)
        errors.append(np.linalg.norm(scene.forecasts["a"] - scene.target, axis=-1).mean())
    assert errors[0] < errors[1] < errors[2]


def test_scene_projects_upright_facing_right_and_escapes_names(scene):
    points = dict(zip(scene.skeleton.names, scene.past[-1] @ make_projection(scene), strict=True))
    assert points["Head"][1] > points["Hips"][1] > points["LeftFoot"][1]
    assert points["LeftToeBase"][0] > points["LeftFoot"][0]
    assert points["LeftArm"][0] > points["RightArm"][0]
    assert scene.has_root_motion
    assert len(scene.target) == scene.future_frame_count == 60
    assert b"<img" not in picture_bytes(pose_strip(dataclasses.replace(scene, target=None)), "svg")


def test_default_forecast_start_avoids_static_frames(bundled):
    clip = read_bvh("a.bvh", make_humanoid_bvh(frames=200).encode())
    positions = np.concatenate([clip.positions, clip.positions[[-1] * 200]])
    scene = clip_scene({"a": bundled}, hmp_jax.Clip(positions, clip.joint_names, 60, clip.parents))
    assert np.abs(np.diff(scene.target, axis=0)).max((1, 2))[:40].min() > 0


def test_horizon_chart_selects_action_and_pools_seeds(tiny_run):
    results = read_results(tiny_run)
    errors = np.array(results["mpjpe"]["boxing"])
    second_seed = results | {"mpjpe": {"boxing": errors + 2}}
    figure = error_by_horizon({"a": [results, second_seed]}, "boxing")
    np.testing.assert_allclose(figure.axes[0].lines[1].get_ydata(), errors + 1)
    assert b"/Type3" not in picture_bytes(figure, "pdf")
    with pytest.raises(UserError, match="Did you mean 'boxing'"):
        error_by_horizon({"a": results}, "boxng")
