"""Files that declare sizes above the limits, read by a process with memory and CPU limits."""

import io
import os
import pickle
import struct
import subprocess
import sys
import tarfile
import zipfile

import numpy as np
import pytest
from builders import make_humanoid_bvh
from conftest import ROOT

READER_SCRIPT = ROOT / "tests/internal/read_with_limits.py"


def make_npy_header(shape, descr="<f4"):
    file = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        file, {"descr": descr, "fortran_order": False, "shape": shape}
    )
    return file.getvalue()


def write_zeros(path, key, shape, megabytes):
    """Writes a small NPZ file that decompresses to `megabytes` of zeros."""
    with (
        zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open(f"{key}.npy", "w") as entry,
    ):
        entry.write(make_npy_header(shape))
        for _ in range(megabytes):
            entry.write(bytes(10**6))


@pytest.mark.skipif(sys.platform != "linux", reason="the resource limits require Linux")
def test_oversized_files_are_rejected_within_memory_and_cpu_limits(tmp_path):
    bvh = make_humanoid_bvh(frames=1).encode()
    member = tarfile.TarInfo("a.bvh")
    member.size = 2**32
    zipped = io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("a.bvh", bvh)
        archive.infolist()[0].file_size = 2**32
    trc = b"DataRate\n100\nFrame#\tTime\t"
    wide_header = ",".join(f"m{n}_{axis}" for n in range(900) for axis in "xyz").encode()
    long_header = b"# fps: 30\nFrame,Joint,X,Y,Z\n"
    # A header, and parameters that put the last frame at 2**31.
    c3d = struct.pack("<BBHHHHHfHHf", 2, 80, 60, 0, 1, 9, 0, -1, 3, 0, 100).ljust(512, b"\0")
    c3d += b"\0\0\1T\5\xffTRIAL\3\0\0\x10\1ACTUAL_END_FIELD\x0a\0\2\1\2\0\0\0\x80\0"
    files = {
        "frames.trc": trc + b"a\n" + b"1\n" * 9_000_000,
        "joints.trc": trc + b"a\t\t\t" * 10**5 + b"\n1\t0\n",
        "skipped.trc": trc + b"a\n1\t0\t1\t2\t3\n999999999\t9999999\t4\t5\t6\n",
        "frames.c3d": c3d.ljust(2048, b"\0"),
        "product.csv": wide_header + b"\n" + b"1\n" * 100_000,
        "columns.csv": b"a_x,a_y,a_z" + b"," * 500_000 + b"\n1,2,3\n",
        "cells.csv": b"a_x,a_y,a_z" + b"," * 19_000 + b"\n" + b"1,2,3\n" * 10**6,
        "header.tsv": b"a" * 30_000_000,
        "joints.csv": long_header + b"".join(b"0,j%d,1,2,3\n" % n for n in range(10**5)),
        "sparse.csv": long_header
        + b"".join(b"%d,j%d,1,2,3\n" % (n, n % 999) for n in range(10**5)),
        "frames.bvh": bvh.replace(b"Frames: 1", b"Frames: 9000000") + b"0 0\n" * 9_000_000,
        "joints.bvh": b"ROOT a {\n" + b"JOINT b {}\n" * 10**5 + b"MOTION",
        "nesting.bvh": b"ROOT a {\n" + b"JOINT b {\n" * 10**5 + b"MOTION",
        "frames.npy": make_npy_header((10**12, 17, 3)),
        "joints.npy": make_npy_header((0, 10**9, 3)),
        "resampled.npy": make_npy_header((10**5, 2, 3)) + bytes(24 * 10**5),
        "member.tar": member.tobuf() + bytes(1024),
        "member.zip": zipped.getvalue(),
        "repeated.pkl": pickle.dumps({"jointPositions": [np.zeros((1000, 72))] * 10**4}),
        "bytes.pkl": b"\x80\x05" + pickle.BYTEARRAY8 + struct.pack("<Q", 2**34),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with (tmp_path / "size.bvh").open("wb") as sparse_file:
        sparse_file.truncate(2**32)
    write_zeros(tmp_path / "frames.npz", "positions", (25 * 10**6, 1, 3), 300)
    write_zeros(tmp_path / "names.npz", "joint_names", (75 * 10**6,), 300)
    with (
        zipfile.ZipFile(tmp_path / "names.npz", "a") as archive,
        archive.open("positions.npy", "w") as member,
    ):
        np.save(member, np.zeros((2, 1, 3)))
    tmp_path.joinpath(*["folders"] * 20).mkdir(parents=True)

    process = subprocess.run(
        [sys.executable, READER_SCRIPT, tmp_path],
        capture_output=True,
        text=True,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
    )
    assert process.returncode == 0, process.stderr
    messages = dict(line.split(" ", 1) for line in process.stdout.splitlines())
    assert set(messages) == {path.name for path in tmp_path.iterdir()}
    assert messages.pop("bytes.pkl").startswith("EOFError bytes.pkl is not a pickle")
    assert all("limit" in message for message in messages.values()), messages
