"""The command line: `hmp-jax SUBCOMMAND`, or `python main.py SUBCOMMAND` in a checkout."""

import atexit
import contextlib
import gc
import logging
import re
import signal
import sys
from argparse import Namespace
from collections.abc import Sequence

from hmp_jax._internal.errors import UserError
from hmp_jax._internal.log_suppression import suppress_orbax_thread_errors
from hmp_jax.cli.arguments import parse_arguments

# JAX has no exception type for a failed allocation, so it is recognised by its message.
_OUT_OF_MEMORY_PATTERN = re.compile("RESOURCE_EXHAUSTED|out of memory|bad_alloc", re.IGNORECASE)
_OUT_OF_MEMORY_MESSAGE = (
    "Out of memory. Saved checkpoints are intact. Try a smaller train.batch_size, eval.batch_size, "
    "model or input."
)
# Importing and tracing allocate millions of objects. At the default thresholds, garbage collection
# takes a fifth of the start-up time; higher ones delay the release of reference cycles.
_GC_THRESHOLDS = (50_000, 20, 100)


def _run_subcommand(options: Namespace) -> None:
    from hmp_jax.cli import commands

    with contextlib.ExitStack() as stack:
        if options.subcommand not in commands.SUBCOMMANDS_WITHOUT_JAX:
            from hmp_jax._internal.compilation import use_compilation_cache
            from hmp_jax.config.discovery import import_plugin

            suppress_orbax_thread_errors()
            stack.enter_context(use_compilation_cache())
            for plugin_path in options.plugin:
                import_plugin(plugin_path)
        commands.HANDLERS[options.subcommand](options)


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the subcommand in `arguments` (default: `sys.argv`) and returns the exit status."""
    logger = logging.getLogger("hmp_jax")
    handler = logging.StreamHandler()
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False  # a root handler would print each record a second time
    previous_gc_thresholds = gc.get_threshold()
    gc.set_threshold(*_GC_THRESHOLDS)
    atexit.register(gc.freeze)  # skips the collection at exit, which takes about 1 s
    try:
        _run_subcommand(parse_arguments(sys.argv[1:] if arguments is None else arguments))
    except (UserError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not _OUT_OF_MEMORY_PATTERN.search(str(error)):
            raise
        print(f"error: {_OUT_OF_MEMORY_MESSAGE}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        print(str(interrupt) or "Stopped.", file=sys.stderr)
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT.value)
    finally:
        gc.set_threshold(*previous_gc_thresholds)
        logger.removeHandler(handler)
        logger.propagate = True
    return 0
