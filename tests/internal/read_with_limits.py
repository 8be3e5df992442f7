"""Reads each file of a directory under memory and CPU limits, and prints the errors."""

import re
import resource
import sys
import time
from pathlib import Path

import pyarrow.csv

from hmp_jax import UserError, read_clip
from hmp_jax.data.sources import open_source
from hmp_jax.data.user_clips import build_clips_dataset
from hmp_jax.formats.clips import CLIP_FILES
from hmp_jax.formats.smpl_pickle import read_people

MAX_EXTRA_BYTES = 200 * 2**20
MAX_CPU_SECONDS = 10


def read_path(path):
    if path.suffix == ".pkl":
        read_people(path.name, path.read_bytes())
    elif path.is_dir() or path.suffix in (".tar", ".zip"):
        with open_source(path, CLIP_FILES) as members:
            members[0].read()
    else:
        clip = read_clip(path, fps=1 if path.suffix == ".npy" else None, layout="plain")
        clips = [("train", path.name, clip)]
        build_clips_dataset(clips, fps=2000, rig="native", root="keep", unit_mm=1)


def set_resource_limits():
    pyarrow.csv.read_csv(pyarrow.BufferReader(b"a\n1"))  # reserves address space on first use
    status = Path("/proc/self/status").read_text()
    used_bytes = int(re.search(r"VmSize:\s*(\d+)", status)[1]) * 1024
    resource.setrlimit(resource.RLIMIT_AS, (used_bytes + MAX_EXTRA_BYTES,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + MAX_CPU_SECONDS,) * 2)


if __name__ == "__main__":
    set_resource_limits()
    for path in Path(sys.argv[1]).iterdir():
        try:
            read_path(path)
        except UserError as error:
            print(path.name, type(error.__cause__).__name__, error)
