import numpy as np
import pytest

from hmp_jax import Clip
from hmp_jax.formats.clips import get_clip_format, parse_clip

BVH = (
    "HIERARCHY\nROOT Hüfte\n{\nOFFSET 0 0 0\nCHANNELS 3 Xposition Yposition Zposition\n"
    "End Site\n{\nOFFSET 0 1 0\n}\n}\nMOTION\nFrames: 2\nFrame Time: 0.02\n1 2 3\n4 5 6\n"
)
CLIP = Clip(np.array([[[1, 2, 3]], [[4, 5, 6]]]), ["Hüfte"], 50)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("extension", [".bvh", ".trc", ".csv", ".tsv"])
def test_text_formats_are_read_in_common_encodings(extension, encoding):
    text = (
        BVH if extension == ".bvh" else get_clip_format(extension).write(CLIP, None, False).decode()
    )
    actual = parse_clip(extension, text.replace("\n", "\r\n").encode(encoding), None, None)
    assert actual.joint_names == ("Hüfte",)
    np.testing.assert_array_equal(actual.positions, CLIP.positions)
