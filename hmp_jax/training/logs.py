"""The JSONL log and TensorBoard events of a run."""

import contextlib
import json
import os
import sys
import time
from collections.abc import Iterator
from typing import Any

from etils import epath

from hmp_jax._internal.storage import (
    LOG_FILE,
    TENSORBOARD_DIRECTORY,
    report_write_errors,
    write_atomically,
)
from hmp_jax.runs.run_directory import read_log


@contextlib.contextmanager
def _block_torch_import() -> Iterator[None]:
    """Makes `import torch` raise `ImportError` inside the block, unless it is already imported.

    If PyTorch is installed, tensorboardX imports it for one type annotation, which adds seconds to
    the start of every run. It has no option to prevent that.
    """
    if "torch" in sys.modules:
        yield
        return
    sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        del sys.modules["torch"]


with _block_torch_import():
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event


class TrainingLog:
    """Appends to a run's logs. Discards rows after `step`, so that resuming duplicates none."""

    def __init__(self, workdir: epath.Path, step: int) -> None:
        self._log_path = workdir / LOG_FILE
        self._events_directory = workdir / TENSORBOARD_DIRECTORY
        self._lines = [json.dumps(row) + "\n" for row in read_log(workdir) if row["step"] <= step]
        with report_write_errors(self._events_directory):
            self._events_directory.mkdir(exist_ok=True)
            # Not `SummaryWriter`: a full disk kills its thread, and then training hangs.
            self._events_writer = EventsWriter(os.fspath(self._events_directory / "events"))
        # On a START event, TensorBoard discards the existing events from that step on.
        self._write_event(step + 1, session_log={"status": "START"})

    def _write_event(self, step: int, **content: Any) -> None:
        with report_write_errors(self._events_directory):
            self._events_writer.write_event(Event(wall_time=time.time(), step=step, **content))

    def add_row(self, row: dict[str, Any]) -> None:
        self._lines.append(json.dumps(row) + "\n")
        scalars = {name: value for name, value in row.items() if isinstance(value, float)}
        curves = {name: curve for name, curve in row.items() if isinstance(curve, list)}
        for name, curve in curves.items():
            scalars |= {f"{name}/{frame:02}": value for frame, value in enumerate(curve, 1)}
        values = [{"tag": name, "simple_value": value} for name, value in scalars.items()]
        self._write_event(row["step"], summary={"value": values})

    def flush(self) -> None:
        # Rewrite the file: buckets cannot append, and a killed process must leave no partial row.
        write_atomically(self._log_path, "".join(self._lines))
        with report_write_errors(self._events_directory):
            self._events_writer.flush()

    def close(self) -> None:
        with report_write_errors(self._events_directory):
            self._events_writer.close()
