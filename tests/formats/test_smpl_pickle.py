import os
import pickle

import numpy as np
import pytest

from hmp_jax.formats.smpl_pickle import read_people


@pytest.mark.parametrize("protocol", range(6))
def test_loading_a_pickle_executes_no_code(tmp_path, protocol):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "executed"),)

    joints = np.asfortranarray(np.random.default_rng(0).normal(size=(4, 72)))
    record = {
        "payload": Payload(),
        "other": [{1}, np.float32(2), np.eye(2, dtype=object)],
        "jointPositions": [joints],
    }
    (person,) = read_people("x.pkl", pickle.dumps(record, protocol))
    np.testing.assert_allclose(person[:, 1], 1000 * (joints[:, 3:6] - joints[:, :3]), 1e-6)
    assert not (tmp_path / "executed").exists()


def test_python_2_pickle_is_read():
    joints = np.arange(72.0)
    content = (
        b"\x80\x02}(U\x05chumpcchumpy.ch\nCh\n)\x81}U\x01xK\x01sbU\x0ejointPositions]"
        b"cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R"
        b"(K\x01K\x01KH\x86cnumpy\ndtype\nU\x02f8K\x00K\x01\x87R"
        b"(K\x03U\x01<NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89T\x40\x02\x00\x00" + joints.astype("<f8").tobytes() + b"tbau."
    )
    assert read_people("x.pkl", content)[0][0, 2].tolist() == [6000, 6000, 6000]
