"""Suppression of TFDS's and Orbax's console output, without affecting other threads."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterator
from typing import Any

_suppressed_threads: list[int] = []  # one thread ID for each active `suppress_output` block
_lock = threading.Lock()
_cleanup = contextlib.ExitStack()


def _is_output_enabled(_log_record: object = None) -> bool:
    return threading.get_ident() not in _suppressed_threads


class _FilteredStream:
    """Wraps a text stream, and discards the writes of suppressed threads."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        return self._stream.write(text) if self._stream and _is_output_enabled() else len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextlib.contextmanager
def suppress_output() -> Iterator[None]:
    """Discards this thread's stdout, stderr and absl logging. Exceptions still propagate.

    TFDS reports its progress with `print`, which no option disables, so the streams themselves
    must be wrapped. They are restored when the last thread leaves its block.
    """
    from absl import logging as absl

    with _lock:
        if not _suppressed_threads:
            _cleanup.enter_context(contextlib.redirect_stdout(_FilteredStream(sys.stdout)))  # type: ignore[type-var]
            _cleanup.enter_context(contextlib.redirect_stderr(_FilteredStream(sys.stderr)))  # type: ignore[type-var]
            absl.get_absl_logger().addFilter(_is_output_enabled)
            _cleanup.callback(absl.get_absl_logger().removeFilter, _is_output_enabled)
            # If the root logger has no handler, absl configures it permanently.
            if not logging.root.handlers and logging.lastResort:
                logging.root.addHandler(logging.lastResort)
                _cleanup.callback(logging.root.removeHandler, logging.lastResort)
        _suppressed_threads.append(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _suppressed_threads.remove(threading.get_ident())
            if not _suppressed_threads:
                _cleanup.close()


def suppress_orbax_thread_errors() -> None:
    """Stops Orbax's background threads from repeating an error that was already reported.

    The change is permanent and process-wide, so only the command line may call this.
    """
    from absl import logging as absl

    def report_unraisable(unraisable: Any) -> None:
        if str(unraisable.exc_value) != "Event loop is closed":
            sys.__unraisablehook__(unraisable)

    absl.get_absl_logger().addFilter(lambda record: "orbax" not in record.pathname)
    sys.unraisablehook = report_unraisable
