"""File access: atomic writes, directory locks, and overwrite protection for inputs and runs."""

import contextlib
import os
import stat
import uuid
from collections.abc import Iterable, Iterator

from etils import epath

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require

PathLike = str | os.PathLike[str]

RUN_FILE = "run.json"
RESULTS_FILE = "results.json"
WEIGHTS_FILE = "weights.npz"
START_WEIGHTS_FILE = "start.npz"
REPORT_FILE = "report.html"
LOG_FILE = "log.jsonl"
CHECKPOINT_DIRECTORY = "checkpoints"
TENSORBOARD_DIRECTORY = "tensorboard"
RUN_ENTRIES = (
    RUN_FILE,
    RESULTS_FILE,
    WEIGHTS_FILE,
    START_WEIGHTS_FILE,
    REPORT_FILE,
    LOG_FILE,
    CHECKPOINT_DIRECTORY,
    TENSORBOARD_DIRECTORY,
)


def is_bucket_path(path: PathLike) -> bool:
    return "://" in os.fspath(path)


def to_absolute_path(path: PathLike) -> epath.Path:
    """Makes a local `path` absolute, and returns a `gs://` path unchanged."""
    return epath.Path(path if is_bucket_path(path) else os.path.abspath(os.path.expanduser(path)))


def get_cache_directory() -> epath.Path:
    return to_absolute_path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "hmp-jax"


def get_file_size(file: epath.Path) -> int:
    """Returns the size in bytes. `epath`'s local `stat` raises if the owner has no account."""
    return file.stat().length if is_bucket_path(file) else os.path.getsize(file)


def read_file(path: PathLike) -> bytes:
    file = to_absolute_path(path)
    require(file.exists() and not file.is_dir(), f"{path} is not a file.")
    limits.check_file_size(path, get_file_size(file))
    return file.read_bytes()


@contextlib.contextmanager
def report_write_errors(path: PathLike) -> Iterator[None]:
    """Converts an `OSError` to a `UserError` that names `path`, which ENOSPC errors omit."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error


def write_atomically(path: PathLike, content: bytes | str) -> None:
    """Writes atomically, by renaming a temporary file. A replaced file keeps its permissions."""
    target = to_absolute_path(path)
    temporary_path = target.with_name(f".{uuid.uuid4().hex}.partial")
    content = content.encode() if isinstance(content, str) else content
    with report_write_errors(path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            if not is_bucket_path(target) and os.path.isfile(target):
                _write_with_permissions(temporary_path, content, os.stat(target))
            else:
                temporary_path.write_bytes(content)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)


def _write_with_permissions(path: PathLike, content: bytes, status: os.stat_result) -> None:
    """Applies the owner and mode in `status` first, so that private content is never readable."""
    with open(path, "wb") as file:
        if hasattr(os, "chown"):
            for owner, group in (-1, status.st_gid), (status.st_uid, -1):
                with contextlib.suppress(OSError):  # only root may set any owner or group
                    os.chown(path, owner, group)
        with contextlib.suppress(PermissionError):  # FAT and some network mounts have no modes
            os.chmod(path, stat.S_IMODE(status.st_mode))
        file.write(content)


def get_file_identity(path: PathLike) -> object:
    """Returns a value that is equal for all paths and links to the same file."""
    target = to_absolute_path(path)
    if not os.path.exists(target):
        return target
    status = os.stat(target)
    return status.st_dev, status.st_ino


def require_safe_output(output: PathLike, *inputs: PathLike | None) -> None:
    """Rejects an `output` that resolves to one of the `inputs` or to a file of any run."""
    target = to_absolute_path(output)
    for source in filter(None, inputs):
        is_input = get_file_identity(target) == get_file_identity(source)
        require(not is_input, f"The output {output} is the input {source}. Choose another name.")
    resolved = target if is_bucket_path(target) else epath.Path(os.path.realpath(target))
    for ancestor in dict.fromkeys((target, *target.parents, resolved, *resolved.parents)):
        require(
            ancestor.name.lower() not in RUN_ENTRIES or not (ancestor.parent / RUN_FILE).exists(),
            f"The output {output} is a part of the run in {ancestor.parent}. Choose another name.",
        )


def require_absent(paths: Iterable[PathLike]) -> None:
    """Rejects derived output names, which the user did not type, if any of them exists."""
    existing_paths = [
        str(path)
        for path in paths
        if os.path.lexists(to_absolute_path(path)) or to_absolute_path(path).exists()
    ]
    preview = ", ".join(existing_paths[:3]) + (", ..." if len(existing_paths) > 3 else "")
    require(
        not existing_paths,
        f"The output would replace {len(existing_paths)} existing file(s): {preview}. "
        "Pass --overwrite to replace them, or choose another name.",
    )


def write_output(path: PathLike, content: bytes | str) -> None:
    """Writes to a user-specified `path`, unless it belongs to a run."""
    require_safe_output(path)
    write_atomically(path, content)


@contextlib.contextmanager
def lock_directory(directory: epath.Path, *, wait: bool = False) -> Iterator[None]:
    """Holds an exclusive lock on a local `directory`. The lock is released if the process dies."""
    import filelock

    if is_bucket_path(directory):
        yield
        return
    directory.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(directory / ".lock").acquire(blocking=wait)
    except filelock.Timeout as error:
        raise UserError(f"Another process is using {directory}.") from error
    with lock:
        yield
