"""Human3.6M's joint positions from CDF, HDF5 and VideoPose3D files, in millimetres."""

import io
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float
from numpy.lib import format as npy

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require
from hmp_jax.formats.restricted_pickle import load_restricted, rebuild_array

RecordingPositions = Float[np.ndarray, "frame 32 3"]


def _reshape_to_joints(name: str, values: Float[np.ndarray, "*frame 96"]) -> RecordingPositions:
    require(
        values.shape[-1:] == (96,),
        f"{name} has shape {values.shape}; expected 96 values (32 joints) per frame.",
    )
    return values.reshape(-1, 32, 3)


def read_cdf(name: str, content: bytes) -> RecordingPositions:
    """Reads a file of the official release."""
    import cdflib

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        path = Path(directory, "recording.cdf")
        path.write_bytes(content)  # cdflib reads only from a path
        try:
            return _reshape_to_joints(name, np.asarray(cdflib.CDF(path).varget("Pose")))
        except UserError:
            raise
        except Exception as error:  # cdflib raises arbitrary exceptions for a corrupt file
            raise UserError(f"{name} is not a CDF file with the variable Pose.") from error


def read_hdf5(name: str, content: bytes) -> RecordingPositions:
    import h5py

    try:
        with h5py.File(io.BytesIO(content)) as file:
            limits.check_file_size(name, file["3D_positions"].nbytes)
            return _reshape_to_joints(name, file["3D_positions"][()].T)
    except (OSError, KeyError, AttributeError) as error:
        raise UserError(f"{name} is not an HDF5 file with the dataset 3D_positions.") from error


def read_videopose3d(name: str, content: bytes) -> Iterator[tuple[str, str, RecordingPositions]]:
    """Yields (subject, action, positions). The pickle is loaded without executing any code."""
    try:
        archive = zipfile.ZipFile(io.BytesIO(content))
        limits.check_file_size(name, archive.getinfo("positions_3d.npy").file_size)
        entry = io.BytesIO(archive.read("positions_3d.npy"))
        npy.read_magic(entry)
        npy.read_array_header_1_0(entry)
        (subjects,) = load_restricted(entry.read()).state[-1]  # an array of one object
        recordings = [
            (subject, action, rebuild_array(record))
            for subject in subjects
            for action, record in subjects[subject].items()
        ]
    except UserError:
        raise
    except Exception as error:
        raise UserError(f"{name} is not VideoPose3D's file, with `positions_3d`.") from error
    for subject, action, metres in recordings:
        require(
            metres.shape[1:] == (32, 3),
            f"{name}: {subject}/{action} has shape {metres.shape}; expected (frames, 32, 3).",
        )
        yield subject, action, 1000 * metres
