"""Scores humanoid weights through the clip API: over all of a rig's joints, in world space.

python -m benchmarks.humanoid --clips=cmu_clips/test --files=rigs --files=captures [--workdir=DIR]
"""

import argparse
import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

import hmp_jax
from benchmarks.realism import (
    CanonicalBody,
    Metrics,
    compute_local_speed,
    compute_min_foot_height,
    compute_sample_metrics,
    summarize_realism,
)
from hmp_jax import Clip, Forecaster
from hmp_jax.evaluation.baselines import compute_baselines
from hmp_jax.motion.vectors import compute_lengths
from hmp_jax.retargeting.layout_detection import mark_clip_gaps
from hmp_jax.retargeting.rotation_fitting import fit_channels

CMU_UNIT_MM = 56.44
MAX_WINDOW_COUNT = 60  # per file; more windows cost time and are strongly correlated
SAMPLE_COUNT = 50
# (noise in mm per axis, probability that a joint is missing in a frame)
CONDITIONS = {
    "clean": (0, 0.0),
    "10 mm noise": (10, 0.0),
    "20 mm noise": (20, 0.0),
    "10% missing": (0, 0.1),
}
# In mm/s: of the root for a walk and a run, and of the joints about the pelvis for other motion.
MIN_WALK_SPEED = 700
MIN_RUN_SPEED = 2000
MIN_LOCAL_SPEED = 300


def list_start_frames(clip: Clip, stride_seconds: float, future_seconds: float = 1.0) -> range:
    """Returns the forecasts' first frames, with 0.3 s before and `future_seconds` after each."""
    first = int(np.ceil(0.3 * clip.fps)) + 1
    last = len(clip.positions) - round(future_seconds * clip.fps)
    return range(first, last + 1, max(round(stride_seconds * clip.fps), 1))


def score_point_forecasts(
    forecaster: Forecaster, clip: Clip, observed: Clip, starts: range, unit_mm: float | None = None
) -> Iterator[Metrics]:
    """Yields each window's metrics. Errors are at 400 and 1000 ms, and NaN past the clip's end."""
    body = CanonicalBody(forecaster, clip)
    frame_count = round(clip.fps)
    unit_mm = unit_mm or clip.unit_mm or body.scale
    horizon_indices = [round(0.4 * clip.fps) - 1, frame_count - 1]
    positions = mark_clip_gaps(body.clip, body.retargeting)[:, : len(clip.joint_names)]
    positions = np.pad(positions, ((0, frame_count), (0, 0), (0, 0)), constant_values=np.nan)
    for start in starts:
        try:
            future = forecaster.forecast(observed.until(start))
        except hmp_jax.UserError:  # a gap or an outlier, which lowers the reported window count
            continue
        is_missing = np.isnan(positions[start - 1] + future.positions)
        target = np.where(is_missing, np.nan, positions[start : start + frame_count])
        past = (positions if observed is clip else observed.positions)[start - starts.start : start]
        forecasts = dict(compute_baselines(past, clip.fps, frame_count, body.hip_indices))
        forecasts["model"] = future.positions
        if observed.animation:
            rig = observed.animation.rig
            past_values = observed.animation.values[:start]
            future_values = fit_channels(rig, future.positions, past_values, future.fps)
            forecasts["as BVH"] = rig.compute_positions(future_values)
        errors = {name: compute_lengths(poses - target) for name, poses in forecasts.items()}
        is_valid = np.isfinite(errors["model"] + future.radii)
        yield {
            "errors": {
                name: unit_mm * np.nanmean(error[horizon_indices], 1)
                for name, error in errors.items()
            },
            "coverage": (errors["model"] <= future.radii)[is_valid].mean(),
            **body.compute_metrics(future.positions[None], start),
        }


def make_point_forecast_row(label: str, windows: list[Metrics]) -> Metrics:
    errors = {
        name: np.nanmean([window["errors"][name] for window in windows], 0)
        for name in windows[0]["errors"]
    }
    model_errors = errors.pop("model")
    bvh_errors = errors.pop("as BVH", None)
    baseline_errors = np.nanmin(list(errors.values()), 0)
    return {
        "input": label,
        "windows": len(windows),
        "error": " / ".join(f"{error:.1f}" for error in model_errors),
        "best baseline": " / ".join(f"{error:.1f}" for error in baseline_errors),
        "inside radii": f"{np.nanmean([window['coverage'] for window in windows]):.1%}",
        "BVH adds": "" if bvh_errors is None else f"{bvh_errors[0] / model_errors[0] - 1:+.1%}",
        **summarize_realism(windows),
    }


def add_noise_and_gaps(
    clip: Clip, noise_mm: float, missing_probability: float, rng: np.random.Generator
) -> Clip:
    if not (noise_mm or missing_probability):
        return clip
    positions = clip.positions + rng.normal(0, noise_mm / CMU_UNIT_MM, clip.positions.shape)
    positions[rng.random(positions.shape[:2]) < missing_probability] = np.nan
    return dataclasses.replace(clip, positions=positions, animation=None)


def make_condition_rows(
    forecaster: Forecaster, clips: list[Clip], stride_seconds: float
) -> Iterator[Metrics]:
    rng = np.random.default_rng(0)
    for label, (noise_mm, missing_probability) in CONDITIONS.items():
        windows: list[Metrics] = []
        for clip in clips:
            observed = add_noise_and_gaps(clip, noise_mm, missing_probability, rng)
            starts = list_start_frames(clip, stride_seconds)
            windows += score_point_forecasts(forecaster, clip, observed, starts, CMU_UNIT_MM)
        yield make_point_forecast_row(label, windows)


def make_file_rows(forecaster: Forecaster, paths: Iterable[Path]) -> Iterator[Metrics]:
    for path in paths:
        options: Any = {"fps": 30, "layout": "h36m17"} if path.suffix == ".npy" else {}
        clip = hmp_jax.read_clip(path, **options)
        stride_seconds = max(0.1, len(clip.positions) / clip.fps / MAX_WINDOW_COUNT)
        starts = list_start_frames(clip, stride_seconds, 0.4)
        if windows := list(score_point_forecasts(forecaster, clip, clip, starts)):
            yield make_point_forecast_row(path.name, windows)


def make_sample_row(forecaster: Forecaster, clips: list[Clip], stride_seconds: float) -> Metrics:
    windows = []
    for clip in clips:
        body = CanonicalBody(forecaster, clip)
        for start in list_start_frames(clip, stride_seconds):
            try:
                point_forecast = forecaster.forecast(clip.until(start)).positions
            except hmp_jax.UserError:
                continue
            futures = forecaster.continuations(clip.until(start), SAMPLE_COUNT, seed=start)
            samples = np.stack([future.positions for future in futures])
            target = clip.positions[start + len(point_forecast) - 1]
            metrics = compute_sample_metrics(samples[:, -1], point_forecast[-1], target)
            windows.append(body.compute_metrics(samples, start) | metrics)
    energy, error, coverage = (
        np.mean([window[key] for window in windows]) for key in ("energy", "error", "coverage")
    )
    return {
        "windows": len(windows),
        "energy score": f"{CMU_UNIT_MM * energy:.1f}",
        "point forecast": f"{CMU_UNIT_MM * error:.1f}",
        "lower by": f"{1 - energy / error:.1%}",
        "inside 90%": f"{coverage:.1%}",
        **summarize_realism(windows),
    }


def make_long_sample_rows(forecaster: Forecaster, clips: list[Clip]) -> Iterator[Metrics]:
    """Compares the last 3 s of three 10 s samples with the clip's first second, their input."""
    results: dict[str, list[tuple[float, float, float]]] = {"walk": [], "run": [], "other": []}
    for clip in clips:
        if len(clip.positions) <= clip.fps + 3:
            continue
        body = CanonicalBody(forecaster, clip)
        fps = round(clip.fps)
        past = body.positions[2 : fps + 3]  # some recordings start with a frame at the origin
        past_speed = compute_lengths(past[-1, 0, ::2] - past[0, 0, ::2])
        past_local_speed = compute_local_speed(past, clip.fps).mean()
        if past_speed > MIN_RUN_SPEED:
            category = "run"
        elif past_speed >= MIN_WALK_SPEED:
            category = "walk"
        elif past_local_speed < MIN_LOCAL_SPEED:
            continue
        else:
            category = "other"
        for future in forecaster.continuations(clip.until(fps + 3), 3, seconds=10):
            tail = body.to_canonical(future.positions[-3 * fps - 1 :])
            speed = compute_lengths(np.diff(tail[::fps, 0, ::2], axis=0)).mean()
            local_speed = compute_local_speed(tail, clip.fps).mean()
            height = compute_min_foot_height(tail).min() - compute_min_foot_height(past).min()
            results[category].append((speed / past_speed, local_speed / past_local_speed, height))
    for category, samples in results.items():
        if not samples:
            continue
        speed_ratios, local_speed_ratios, heights = np.transpose(samples)
        fraction_in_tolerance = (abs(speed_ratios - 1) <= 0.2).mean()
        yield {
            "start": category,
            "samples": len(samples),
            "speed within 20%": "" if category == "other" else f"{fraction_in_tolerance:.0%}",
            "motion": f"{np.median(local_speed_ratios):.2f}",
            "lowest foot, mm": f"{heights.min():.0f} to {heights.max():.0f}",
        }


def print_table(rows: Iterable[Metrics]) -> None:
    print(tabulate(list(rows), "keys", "github", disable_numparse=True))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=Path, help="a directory of CMU recordings as BVH")
    parser.add_argument(
        "--files",
        type=Path,
        action="append",
        default=[],
        help="a directory of other clips, in which an NPY file is h36m17 at 30 Hz",
    )
    parser.add_argument("--workdir", help="default: the bundled weights")
    parser.add_argument(
        "--every", type=float, default=0.4, help="the stride in --clips, in seconds"
    )
    options = parser.parse_args()
    forecaster = hmp_jax.load(options.workdir)
    paths = sorted(options.clips.rglob("*.bvh")) if options.clips else []
    clips = [hmp_jax.read_clip(path) for path in paths]
    files = [path for directory in options.files for path in sorted(directory.iterdir())]
    rows = list(make_condition_rows(forecaster, clips, options.every)) if clips else []
    print("Point forecasts, in mm at 400 / 1000 ms:")
    print_table([*rows, *make_file_rows(forecaster, files)])
    if clips and forecaster.inference_spec.method.can_sample:
        print(f"\n{SAMPLE_COUNT} samples per window, in mm at 1000 ms:")
        print_table([make_sample_row(forecaster, clips, 2 * options.every)])
        print("\nSamples of 10 s:")
        print_table(make_long_sample_rows(forecaster, clips))


if __name__ == "__main__":
    main()
