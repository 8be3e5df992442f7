"""Background writing of forecasts. Worker processes import this, so it must not import JAX."""

import multiprocessing
import os
import signal
from collections.abc import Mapping
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing.process import BaseProcess
from threading import Thread

from hmp_jax.formats.clips import write_people
from hmp_jax.motion.clip import Clip


def make_writer_pool(writer_count: int) -> Executor:
    """Returns an executor for `write_forecasts`.

    Fitting a rig's rotations takes longer than reading and forecasting, so it runs on other cores.
    """
    if writer_count < 2:
        return ThreadPoolExecutor(1)
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(writer_count, context, _initialize_worker)


def _initialize_worker() -> None:
    """Ignores SIGINT, so that the current file is completed, and exits if the parent is killed."""

    def exit_after_parent(parent: BaseProcess) -> None:
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=exit_after_parent, args=[multiprocessing.parent_process()], daemon=True).start()


def write_forecasts(
    paths: list[str],
    observed_clips: Mapping[str, Clip],
    forecasts: Mapping[str, list[Clip]],
    append: bool,
) -> str:
    """Writes `forecasts[person][index]` to `paths[index]`, and returns a status line per path."""
    status_lines = []
    for index, path in enumerate(paths):
        clips_by_person = {person: clips[index] for person, clips in forecasts.items()}
        write_people(path, clips_by_person, after=observed_clips, append=append)
        clip = next(iter(clips_by_person.values()))
        status_lines.append(f"Wrote {path}: {len(clip.positions)} new frames at {clip.fps:g} Hz.\n")
    return "".join(status_lines)
