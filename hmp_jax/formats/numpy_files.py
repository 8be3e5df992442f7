"""Reading NPY and NPZ files, without unpickling and with validation of the declared sizes."""

import contextlib
import io
import math
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import IO

import numpy as np
from numpy.lib import format as npy

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require
from hmp_jax._internal.storage import PathLike, to_absolute_path

ShapeCheck = Callable[[tuple[int, ...]], None]


def read_npy_header(name: str, file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    try:
        is_version_1 = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
        shape, is_fortran_order, dtype = read_header(file)
    except Exception as error:  # the header is a Python literal, whose parser raises many types
        raise UserError(f"{name} is not a NumPy array file.") from error
    require(not dtype.hasobject, f"{name} contains pickled objects. Save numbers or strings.")
    return shape, is_fortran_order, dtype


def _read_values(
    name: str, file: IO[bytes], shape: tuple[int, ...], is_fortran_order: bool, dtype: np.dtype
) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    limits.check_file_size(name, size)
    content = file.read(max(size, 0))
    try:
        return np.frombuffer(content, dtype).reshape(shape, order="F" if is_fortran_order else "C")
    except (ValueError, OverflowError) as error:
        raise UserError(
            f"{name} has too few values for the shape {shape} in its header."
        ) from error


def read_npy(name: str, file: IO[bytes], check: ShapeCheck | None = None) -> np.ndarray:
    """Reads an array. `check` is called with the header's shape before any value is read."""
    shape, is_fortran_order, dtype = read_npy_header(name, file)
    if check:
        check(shape)
    return _read_values(name, file, shape, is_fortran_order, dtype)


@contextlib.contextmanager
def _open_archive(name: object, file: IO[bytes]) -> Iterator[zipfile.ZipFile]:
    try:
        yield zipfile.ZipFile(file)
    except UserError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise UserError(f"{name} is corrupt, or is not an NPZ file.") from error


def read_npz(
    name: str, content: bytes, checks: Mapping[str, ShapeCheck] | None = None
) -> dict[str, np.ndarray]:
    """Returns the archive's arrays by key; with `checks`, only those whose key is in it."""
    with _open_archive(name, io.BytesIO(content)) as archive:
        entries = {entry.filename.removesuffix(".npy"): entry for entry in archive.infolist()}
        entries = {key: entry for key, entry in entries.items() if not checks or key in checks}
        limits.check_file_size(
            f"{name}, unpacked,", sum(entry.file_size for entry in entries.values())
        )
        return {
            key: read_npy(f"'{key}' in {name}", archive.open(entry), (checks or {}).get(key))
            for key, entry in entries.items()
        }


def list_npz_keys(name: str, content: bytes) -> list[str]:
    with _open_archive(name, io.BytesIO(content)) as archive:
        return [filename.removesuffix(".npy") for filename in archive.namelist()]


def read_numeric_arrays(name: str, content: bytes, keys: Collection[str]) -> dict[str, np.ndarray]:
    """Returns those of `keys` that the archive has. Its other entries are not parsed."""
    arrays = read_npz(name, content, dict.fromkeys(keys, lambda shape: None))
    for key, array in arrays.items():
        require(
            array.dtype.kind in "fiu",
            f"'{key}' in {name} has dtype {array.dtype}; expected numbers.",
        )
    return arrays


def read_npz_entries(name: str, content: bytes) -> dict[str, bytes]:
    """Returns the archive's files by name, without parsing them."""
    with _open_archive(name, io.BytesIO(content)) as archive:
        entries = archive.infolist()
        limits.check_file_size(f"{name}, unpacked,", sum(entry.file_size for entry in entries))
        return {entry.filename: archive.read(entry) for entry in entries}


def read_npz_batches(
    path: PathLike, key: str, batch_size: int, check: ShapeCheck
) -> Iterator[np.ndarray]:
    """Yields the numeric array `key` of an NPZ file of any size, `batch_size` rows at a time."""
    name = f"'{key}' in {path}"
    absolute_path = to_absolute_path(path)
    require(absolute_path.exists() and not absolute_path.is_dir(), f"{path} is not a file.")
    with absolute_path.open("rb") as file, _open_archive(path, file) as archive:  # type: ignore[arg-type]
        require(f"{key}.npy" in archive.namelist(), f"{path} has no array named '{key}'.")
        entry = archive.open(f"{key}.npy")
        shape, is_fortran_order, dtype = read_npy_header(name, entry)
        require(dtype.kind in "fiu", f"{name} has dtype {dtype}; expected numbers.")
        check(shape)
        # Rows are not contiguous in Fortran order, so such an array is read at once.
        array = _read_values(name, entry, shape, True, dtype) if is_fortran_order else None
        for start in range(0, shape[0], batch_size):
            if array is None:
                batch_shape = (min(batch_size, shape[0] - start), *shape[1:])
                yield _read_values(name, entry, batch_shape, False, dtype)
            else:
                yield array[start : start + batch_size]
