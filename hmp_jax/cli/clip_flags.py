"""Handling of the clip flags that `predict`, `check` and `render` have in common."""

import functools
import logging
import re
import shlex
from argparse import Namespace
from collections.abc import Callable, Mapping
from typing import Any

from hmp_jax._internal.errors import UserError, require
from hmp_jax._internal.storage import read_file
from hmp_jax.forecasting.forecaster import Forecaster
from hmp_jax.formats.clips import parse_people, select_person
from hmp_jax.formats.smpl_model import read_body_model
from hmp_jax.motion.clip import Clip
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.retargeting.matching import list_missing_parts

logger = logging.getLogger(__name__)
_read_cached_body_model = functools.lru_cache(1)(read_body_model)  # `predict` reads many clips


def parse_forecast_options(options: Namespace) -> dict[str, Any]:
    """Converts `--seconds`, `--match` and `--up` to keyword arguments of a forecast."""
    # `check` prints a list such as "left_knee=LKNE, left_hip=LASI+RASI+SACR".
    pairs = [
        pair for text in options.match for pair in re.split(r",\s*(?=\w+=)", text.rstrip(", "))
    ]
    for pair in pairs:
        require("=" in pair, f"--match takes PART=JOINT, got {pair!r}.")
    match = dict(pair.split("=", 1) for pair in pairs)
    return {"seconds": options.seconds, "match": match, "up": options.up}


def read_selected_people(path: str, options: Namespace, forecaster: Forecaster) -> dict[str, Clip]:
    """Reads every person in the file at `path`, or only the one that `--person` selects."""
    layout: str | Skeleton | None = options.layout or None
    if layout is None and not forecaster.description.humanoid:
        layout = forecaster.skeleton
    body_model = _read_cached_body_model(options.body_model) if options.body_model else None
    people = parse_people(path, read_file(path), options.fps, layout, body_model)
    return {"": select_person(path, people, options.person)} if options.person else people


def read_observed_clips(path: str, options: Namespace, forecaster: Forecaster) -> dict[str, Clip]:
    """Reads the selected people, and truncates each one's clip at `--at`."""
    clips = read_selected_people(path, options, forecaster)
    if options.at is None:
        return clips
    return {
        person: clip.until(clip.count_frames_until(options.at)) for person, clip in clips.items()
    }


def map_people[Result](
    function: Callable[[Clip], Result], clips: Mapping[str, Clip]
) -> dict[str, Result]:
    """Applies `function` to each person's clip, skipping those for which it raises `UserError`.

    Props have name prefixes too, so some "people" cannot be forecast. If every clip fails, the
    last error is raised.
    """
    results: dict[str, Result] = {}
    for number, (person, clip) in enumerate(clips.items(), 1):
        if len(clips) > 1:
            print(f"Person{len(results) + 1}, number {number} of {len(clips)} in the file")
        try:
            results[person] = function(clip)
        except UserError as error:
            if number == len(clips) and not results:
                raise
            logger.warning("Skipping person number %d. %s", number, error)
    return results


def warn_about_missing_parts(forecaster: Forecaster, match: Mapping[str, str]) -> None:
    if forecaster.description.humanoid and (missing_parts := list_missing_parts(match)):
        logger.warning(
            "Forecasting without %s. If the file has them, name them with --match %s=NAME.",
            ", ".join(missing_parts),
            missing_parts[0],
        )


def format_fine_tuning_command(options: Namespace, forecaster: Forecaster) -> str:
    description = forecaster.description
    needs_rig_override = description.humanoid and forecaster.config.name != "humanoid"
    overrides = {
        "data.source": "DIRECTORY",
        "data.rig": "humanoid" if needs_rig_override else None,
        "data.layout": options.layout,
        "data.source_fps": options.fps,
        "data.body_model": options.body_model,
        "data.fps": description.fps if options.workdir else None,
        "train.init": options.workdir or "bundled",
        "train.steps": 100,
        "optimizer.learning_rate": "1e-3",
    }
    override_flags = [f"--config.{key}={value}" for key, value in overrides.items() if value]
    config_flag = f"--config={forecaster.config.name}:clips"
    return shlex.join(["hmp-jax", "train", config_flag, *override_flags, "--workdir=runs/tuned"])
