"""XLA compiler options, and the persistent compilation cache."""

import contextlib
import functools
import importlib
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import jax
import jax.extend.core
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from hmp_jax._internal.storage import get_cache_directory, is_bucket_path

# The kernels take microseconds, so whole loops are launched as CUDA graphs (command buffers).
_GPU_OPTIONS = {
    "xla_gpu_enable_command_buffer": (
        "FUSION,CUBLAS,CUBLASLT,CUDNN,CUSTOM_CALL,DYNAMIC_SLICE_FUSION,CONDITIONAL,WHILE"
    ),
    "xla_gpu_graph_min_graph_size": 1,
}

# Programs that compile faster than this are not cached. A lower value stores more files.
_MIN_CACHED_COMPILE_SECONDS = 0.1

with jax.core.eval_context():
    _TOP_LEVEL_TRACE_STATE = jax.extend.core.get_opaque_trace_state()


def is_outermost() -> bool:
    """Returns whether no JAX transformation is tracing the caller."""
    return jax.extend.core.get_opaque_trace_state() == _TOP_LEVEL_TRACE_STATE


def jit_for_platform(
    function: Callable[..., Any],
    *,
    single_threaded: bool = False,
    platform: str = "",
    **options: Any,
) -> Any:
    """Returns `jax.jit(function, **options)` with this library's compiler options.

    JAX accepts compiler options only for outermost functions.

    Args:
        function: the function to compile.
        single_threaded: runs each CPU operation on one thread. Set it if the operations take less
            time than waking a thread, or if every core already serves as a device.
        platform: the platform that runs `function`, if not JAX's default backend.
        **options: further arguments of `jax.jit`.
    """
    # By default XLA also delegates to YNNPACK reductions, which are slow along short axes such as
    # joints, and fused chains of operations, some of which it has computed incorrectly.
    cpu_options: dict[str, Any] = {
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        "xla_cpu_prefer_vector_width": 512,
    }
    if single_threaded:
        # tree_reduction_rewriter splits sums into windows, which is slower on one thread.
        cpu_options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner,tree_reduction_rewriter"
        cpu_options["xla_cpu_multi_thread_eigen"] = False

    @functools.cache
    def get_jitted_function() -> Any:
        user_flags = os.environ.get("XLA_FLAGS", "")
        gpu_options = {
            name: value for name, value in _GPU_OPTIONS.items() if name not in user_flags
        }
        options_by_platform = {"cpu": cpu_options, "gpu": gpu_options}
        compiler_options = options_by_platform.get(platform or jax.default_backend())
        return jax.jit(function, compiler_options=compiler_options, **options)

    return _LazyFunction(get_jitted_function)


class _LazyFunction:
    """Defers `get_function` to the first use, because querying the backend initializes JAX."""

    def __init__(self, get_function: Callable[[], Any]) -> None:
        self._get_function = get_function

    def __call__(self, *arguments: Any) -> Any:
        return self._get_function()(*arguments)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._get_function(), name)


@contextlib.contextmanager
def use_compilation_cache() -> Iterator[None]:
    """Caches the block's compiled programs on disk. A user's own cache settings take precedence."""
    user_directory = jax.config.values["jax_compilation_cache_dir"]
    cache_directory = user_directory or os.fspath(get_cache_directory() / "compiled")
    if not is_bucket_path(cache_directory):
        with contextlib.suppress(OSError):  # the cache is missing or read-only
            _delete_corrupt_entries(Path(cache_directory))
    if user_directory:
        yield
        return
    options = {
        "jax_compilation_cache_dir": cache_directory,
        "jax_persistent_cache_min_compile_time_secs": _MIN_CACHED_COMPILE_SECONDS,
    }
    previous_options = {name: jax.config.values[name] for name in options}
    _configure_cache(options)
    try:
        yield
    finally:
        _configure_cache(previous_options)


def _configure_cache(options: dict[str, Any]) -> None:
    for name, value in options.items():
        jax.config.update(name, value)
    reset_cache()


def _import_cache_codec() -> ModuleType:
    """Returns the module that JAX compresses cache entries with: Zstandard if present, or zlib."""
    for name in ("compression.zstd", "zstandard"):
        with contextlib.suppress(ImportError):
            return importlib.import_module(name)
    return zlib


def _delete_corrupt_entries(cache_directory: Path) -> None:
    """Deletes the entries that changed since the last check and fail to decompress.

    JAX does not write entries atomically and never overwrites one, so an entry that a killed
    process truncated would otherwise cause a warning and a recompilation in every later run.
    """
    marker = cache_directory / ".checked"
    last_check_ns = marker.stat().st_ctime_ns if marker.exists() else 0
    entries = cache_directory.glob("*-cache")
    changed_entries = [entry for entry in entries if entry.stat().st_ctime_ns >= last_check_ns]
    if not changed_entries:
        return
    codec = _import_cache_codec()
    for entry in changed_entries:
        try:
            codec.decompress(entry.read_bytes())
        except Exception:  # each codec raises a different exception type
            entry.unlink(missing_ok=True)
    marker.touch()
