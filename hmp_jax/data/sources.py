"""Listing and hashing the files of a directory or archive. Archives are never extracted."""

import contextlib
import functools
import hashlib
import json
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require
from hmp_jax._internal.storage import PathLike, get_file_size, to_absolute_path

_ARCHIVE_ERRORS = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)


class Member(NamedTuple):
    name: str  # with forward slashes, relative to the source
    size: int
    fetch: Callable[[], bytes]

    def read(self) -> bytes:
        limits.check_file_size(self.name, self.size)
        return self.fetch()


@contextlib.contextmanager
def open_source(source: PathLike, pattern: re.Pattern[str]) -> Iterator[list[Member]]:
    """Yields the files whose names match `pattern`, in the order that is fastest to read."""
    root = to_absolute_path(source)
    require(root.exists(), f"data.source: {source} does not exist.")
    try:
        with contextlib.ExitStack() as stack:
            members: Iterable[Member]
            if root.is_dir():
                members = _walk_directory(root, "", pattern)
            elif pattern.search(root.name):
                members = [Member(root.name, get_file_size(root), root.read_bytes)]
            else:
                members = _list_archive(root, stack)
            yield [
                member
                for member in members
                if pattern.search(member.name) and not any(map(_is_hidden, member.name.split("/")))
            ]
    except _ARCHIVE_ERRORS as error:
        raise UserError(
            f"data.source={source} is not a directory or a valid zip or tar archive."
        ) from error


def compute_source_digest(source: PathLike, pattern: re.Pattern[str]) -> str:
    """Hashes the source's content, since a file can change without a new size or mtime."""
    root = to_absolute_path(source)
    digest = hashlib.sha256()
    if root.exists() and not root.is_dir():
        with root.open("rb") as archive:
            while block := archive.read(2**22):
                digest.update(block)  # type: ignore[arg-type]
        return digest.hexdigest()
    with open_source(source, pattern) as members:
        for member in members:
            digest.update(f"{member.name}\0{member.size}\0".encode(errors="surrogateescape"))
            digest.update(member.read())
    return digest.hexdigest()


def compute_build_key(
    content_digest: str, options: Mapping[str, Any], code_digests: Sequence[str] = ()
) -> str:
    """Returns the key of a built dataset. It depends on the order of `options`."""
    inputs = json.dumps([content_digest, options, *code_digests])
    return hashlib.sha256(inputs.encode()).hexdigest()[:16]


def _is_hidden(part: str) -> bool:
    return part == "__MACOSX" or (part.startswith(".") and part != ".")


def _walk_directory(
    directory: epath.Path, prefix: str, pattern: re.Pattern[str]
) -> Iterator[Member]:
    require(
        prefix.count("/") <= limits.MAX_DIRECTORY_DEPTH,
        f"{directory} is nested deeper than the limit of {limits.MAX_DIRECTORY_DEPTH} directories.",
    )
    for entry in sorted(directory.iterdir()):
        name = prefix + entry.name
        if entry.is_dir() and not _is_hidden(entry.name):
            yield from _walk_directory(entry, name + "/", pattern)
        elif pattern.search(name) and not _is_hidden(entry.name):
            yield Member(name, get_file_size(entry), entry.read_bytes)


def _list_archive(path: epath.Path, stack: contextlib.ExitStack) -> Iterator[Member]:
    file = stack.enter_context(path.open("rb"))
    if zipfile.is_zipfile(file):  # type: ignore[arg-type]
        zip_file = zipfile.ZipFile(file)  # type: ignore[call-overload]
        for entry in zip_file.infolist():
            require(not entry.flag_bits & 1, f"{path} is encrypted. Extract it first.")
            name = entry.filename.replace("\\", "/")
            yield Member(name, entry.file_size, functools.partial(zip_file.read, entry))
        return
    file.seek(0)
    tar_file = stack.enter_context(tarfile.open(fileobj=file))  # type: ignore[call-overload]  # noqa: SIM115
    for item in tar_file:
        limits.check_file_size(item.name, item.size)
        if item.isfile() and (content := tar_file.extractfile(item)):
            yield Member(item.name, item.size, content.read)
