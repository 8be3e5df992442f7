import numpy as np
import pytest

from hmp_jax import Skeleton
from hmp_jax.motion.body_scales import make_body_scales
from hmp_jax.motion.skeleton import load_benchmark_skeleton

DMGNN_PARTS = {
    "h36m": "0 1; 2 3; 4 5; 6 7; 8 9; 10 11; 12 13; 14 15 16; 17 18; 19 20 21",
    "cmu": "0 1; 2 3; 4 5; 6 7; 8 9; 10 11 12; 13 14; 15 16 17 18; 19 20; 21 22 23 24",
    "3dpw": "0 3; 6 9; 1 4; 7 10; 2 5 8; 11 14; 12 15 17; 19 21; 13 16 18; 20 22",
}


def group_into_limbs(parts):
    return [parts[index : index + 2] for index in range(0, 10, 2)]


@pytest.mark.parametrize("dataset", DMGNN_PARTS)
def test_benchmark_limbs_match_dmgnn_and_joint_graph_is_a_tree(dataset):
    joints, parts, _ = make_body_scales(load_benchmark_skeleton(dataset).reduced)
    actual = group_into_limbs([np.flatnonzero(parts.nodes == part).tolist() for part in range(10)])
    expected = group_into_limbs(
        [list(map(int, part.split())) for part in DMGNN_PARTS[dataset].split(";")]
    )
    assert actual[2] == expected[2]
    assert sorted(actual) == sorted(expected)  # either side may come first
    assert len(joints.edges) == len(joints.nodes) - 1
    assert set(joints.edges.flat) == set(joints.nodes)


def test_non_humanoid_skeleton_has_ten_parts():
    assert set(make_body_scales(Skeleton.make_numbered(13))[1].nodes) == set(range(10))
