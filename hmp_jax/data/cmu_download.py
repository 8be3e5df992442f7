"""Fetching the CMU benchmark's files from the commit that published them."""

import csv
import hashlib
import http.client
import urllib.request
from collections.abc import Mapping
from importlib import resources

from etils import epath
from tqdm import tqdm

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require
from hmp_jax._internal.storage import write_atomically

URL = (
    "https://raw.githubusercontent.com/chaneyddtt/"
    "Convolutional-Sequence-to-Sequence-Model-for-Human-Dynamics/"
    "f27ccb4ed5b0568cde2b7cf096dd2683c901b4d8/data/cmu_mocap"
)


def read_pinned_hashes() -> dict[str, str]:
    table = (resources.files("hmp_jax.data") / "cmu_files.tsv").read_text("utf-8")
    return dict(csv.reader(table.splitlines()[1:], delimiter="\t"))


def compute_git_blob_hash(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def download_files(directory: epath.Path, url: str, hashes: Mapping[str, str]) -> None:
    """Downloads the files that `directory` lacks. A file is written only if its hash matches."""
    missing_names = [
        name
        for name, digest in hashes.items()
        if not (directory / name).exists()
        or compute_git_blob_hash((directory / name).read_bytes()) != digest
    ]
    hint = "Run again to continue, or pass a copy with --config.data.source=PATH."
    for name in tqdm(
        missing_names, desc="Downloading CMU Mocap", disable=None if missing_names else True
    ):
        try:
            with urllib.request.urlopen(f"{url}/{name}", timeout=60) as response:
                content = response.read(limits.MAX_FILE_BYTES)
        except (OSError, http.client.HTTPException) as error:
            raise UserError(f"Could not download {url}/{name}: {error}. {hint}") from error
        require(
            compute_git_blob_hash(content) == hashes[name],
            f"The download of {name} is truncated or altered: its hash is wrong. {hint}",
        )
        write_atomically(directory / name, content)
