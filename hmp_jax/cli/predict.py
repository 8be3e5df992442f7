"""`predict`: output paths, and the choice between a point forecast and samples."""

import contextlib
import dataclasses
import logging
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from pathlib import PurePath

import numpy as np

import hmp_jax
from hmp_jax._internal.devices import count_cpu_cores
from hmp_jax._internal.errors import UserError, require
from hmp_jax._internal.storage import (
    get_file_identity,
    require_absent,
    require_safe_output,
    to_absolute_path,
)
from hmp_jax.cli import clip_flags
from hmp_jax.cli.writers import make_writer_pool, write_forecasts
from hmp_jax.forecasting.forecaster import Forecaster
from hmp_jax.formats.clips import get_clip_format
from hmp_jax.motion.clip import Clip
from hmp_jax.motion.vectors import compute_lengths

logger = logging.getLogger(__name__)
_MAX_SAMPLE_COUNT = 1000
_MIN_CLIPS_PER_WRITER = 25  # with fewer, starting a writer process costs more time than it saves
_MAX_WRITER_COUNT = 3
_MAX_PENDING_CLIPS_PER_WRITER = 4  # more keep the writers busier, and hold more clips in memory


def predict_clips(options: Namespace) -> None:
    """Forecasts each clip and writes its files. A failed clip does not stop the others."""
    require(options.output or options.show_match, "`predict` needs --output or --show-match.")
    require(
        options.samples is None or 1 <= options.samples <= _MAX_SAMPLE_COUNT,
        f"--samples must be in [1, {_MAX_SAMPLE_COUNT}], got {options.samples}.",
    )
    if options.output:
        outputs_by_clip = _resolve_output_paths(options)
    else:
        outputs_by_clip = {clip_path: [] for clip_path in options.clips}
    clip_count = len(outputs_by_clip)
    forecaster = hmp_jax.load(options.workdir)
    failed_paths: list[str] = []

    @contextlib.contextmanager
    def record_failure(clip_path: str) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            if clip_count == 1:
                raise
            logger.warning("%s: %s", clip_path, error)
            failed_paths.append(clip_path)

    writer_count = min(count_cpu_cores(), clip_count // _MIN_CLIPS_PER_WRITER, _MAX_WRITER_COUNT)
    pending_writes: deque[tuple[str, Future[str]]] = deque()

    def wait_for_writes(max_pending_count: int) -> None:
        while len(pending_writes) > max_pending_count:
            clip_path, write = pending_writes.popleft()
            with record_failure(clip_path):
                print(write.result(), end="")

    with make_writer_pool(writer_count) as pool:
        for clip_path, output_paths in outputs_by_clip.items():
            with record_failure(clip_path):
                observed_clips = clip_flags.read_observed_clips(clip_path, options, forecaster)
                forecasts = _forecast_people(observed_clips, options, forecaster, output_paths)
                write = pool.submit(
                    write_forecasts, output_paths, observed_clips, forecasts, options.append
                )
                pending_writes.append((clip_path, write))
            wait_for_writes(_MAX_PENDING_CLIPS_PER_WRITER * writer_count)
        wait_for_writes(0)
    require(
        not failed_paths, f"{len(failed_paths)} of the {clip_count} clips could not be forecast."
    )


def _number_paths(path: str, sample_count: int) -> list[str]:
    """Returns one path per sample, with a zero-padded number if there are several."""
    if sample_count == 1:
        return [path]
    stem, _, extension = path.rpartition(".")
    width = len(str(sample_count))
    return [f"{stem}_{number:0{width}}.{extension}" for number in range(1, sample_count + 1)]


def _resolve_output_paths(options: Namespace) -> dict[str, list[str]]:
    """Returns the output paths of each clip. All are validated before the first is written."""
    output = to_absolute_path(options.output)
    is_directory = output.is_dir() or options.output.endswith("/") or not output.suffix
    require(
        is_directory or len(options.clips) == 1,
        f"--output must be a directory for {len(options.clips)} clips, got {options.output}.",
    )
    outputs_by_clip = {}
    for clip_path in options.clips:
        path = options.output
        if is_directory:
            path = f"{options.output.rstrip('/')}/{PurePath(clip_path).name}"
        get_clip_format(path)  # rejects an unknown extension
        outputs_by_clip[clip_path] = _number_paths(path, options.samples or 1)
    output_paths = [path for paths in outputs_by_clip.values() for path in paths]
    path_counts = Counter(path.casefold() for path in output_paths)
    duplicates = [path for path, count in path_counts.items() if count > 1]
    require(not duplicates, f"Two clips would be written to {', '.join(duplicates[:3])}.")
    inputs_by_identity = {get_file_identity(path): path for path in options.clips}
    for path in output_paths:
        input_path = inputs_by_identity.get(get_file_identity(path))
        require_safe_output(path, input_path, options.workdir, options.body_model)
    if not options.overwrite:
        require_absent(path for path in output_paths if path != options.output)
    return outputs_by_clip


def _forecast_people(
    clips: Mapping[str, Clip], options: Namespace, forecaster: Forecaster, output_paths: list[str]
) -> dict[str, list[Clip]]:
    """Returns each person's forecasts, one per output path."""
    match_options = clip_flags.parse_forecast_options(options)
    horizon_seconds = forecaster.future / forecaster.fps
    seconds = match_options.pop("seconds")
    if seconds is None:
        seconds = horizon_seconds
    point_options = match_options | {"probability": options.probability}

    def forecast_person(clip: Clip) -> list[Clip]:
        match = forecaster.match(clip, match_options["match"])
        if options.show_match:
            print(*(f"{part:16}{joint}" for part, joint in match.items()), sep="\n")
        clip_flags.warn_about_missing_parts(forecaster, match)
        if not output_paths:
            return []
        if options.samples:
            return forecaster.continuations(
                clip, options.samples, options.seed, seconds, **match_options
            )
        if seconds <= horizon_seconds or not forecaster.inference_spec.method.can_sample:
            return [forecaster.forecast(clip, seconds=seconds, **point_options)]
        # Beyond the horizon, a point forecast converges to a static pose and a sample does not.
        (sample,) = forecaster.continuations(clip, 1, options.seed, seconds, **match_options)
        if not output_paths[0].lower().endswith(".npz"):
            return [sample]
        return [_attach_radii(sample, forecaster.forecast(clip, **point_options))]

    return clip_flags.map_people(forecast_person, clips)


def _attach_radii(sample: Clip, point_forecast: Clip) -> Clip:
    """Adds radii to `sample` that enclose those of `point_forecast`, and are NaN after its end."""
    if point_forecast.radii is None:
        return sample
    frame_count = len(point_forecast.radii)
    distances = compute_lengths(sample.positions[:frame_count] - point_forecast.positions)
    padding = ((0, len(sample.positions) - frame_count), (0, 0))
    radii = np.pad(point_forecast.radii + distances, padding, constant_values=np.nan)
    return dataclasses.replace(sample, radii=radii)
