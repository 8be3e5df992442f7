"""The `clips` dataset rejects mixed units, unreadable recordings and altered copies."""

import numpy as np
import pytest
from builders import make_humanoid_bvh

from hmp_jax import Clip, Skeleton, UserError, dataset_builder, read_clip, write_clip
from hmp_jax.data.duplicate_detection import describe_segment, find_overlapping_pairs
from hmp_jax.data.user_clips import build_clips_dataset
from hmp_jax.formats.bvh import read_bvh

CLIPS_CM = [read_bvh("a.bvh", make_humanoid_bvh(96, seed, fps=24).encode()) for seed in range(2)]
NAMES = CLIPS_CM[0].joint_names
PARENTS = CLIPS_CM[0].parents


def build_dataset(train_clip, test_clip, rig="native"):
    clips = [("train", "first", train_clip), ("test", "second", test_clip)]
    return build_clips_dataset(clips, fps=30, rig=rig, root="keep", unit_mm=0)


@pytest.mark.parametrize(
    ("factor", "parents"), [(1000, ()), (0.1, ()), (0.001, PARENTS), (2.54, PARENTS)]
)
def test_mixed_units_are_rejected_unless_each_clip_is_scaled(tmp_path, factor, parents):
    write_clip(tmp_path / "a.npz", Clip(CLIPS_CM[0].positions, NAMES, 24, parents))
    write_clip(tmp_path / "b.npz", Clip(CLIPS_CM[1].positions * factor, NAMES, 24, parents))
    larger = "b.npz" if factor > 1 else "a.npz"
    with pytest.raises(UserError, match=f"body in {larger} is .* length units differ"):
        dataset_builder("clips", source=tmp_path).read()
    dataset_builder("clips", source=tmp_path, rig="humanoid").read()


def test_child_beside_an_adult_is_accepted(tmp_path):
    write_clip(tmp_path / "adult.npz", CLIPS_CM[0])
    write_clip(tmp_path / "child.npz", Clip(CLIPS_CM[1].positions / 2, NAMES, 24, PARENTS))
    assert len(dataset_builder("clips", source=tmp_path).read().splits) == 2


CORRUPTIONS = {
    "UTF-16 without a mark": lambda text: text.encode("utf-16-le"),
    "zeroed": lambda text: bytes(len(text)),
    "no header": lambda text: text.partition("\n")[2].encode(),
    "no z column": lambda text: text.replace("Head_z", "other").encode(),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_unreadable_recording_is_an_error_and_auxiliary_tables_are_skipped(tmp_path, corruption):
    for index, clip in enumerate(CLIPS_CM):
        write_clip(tmp_path / f"{index}.csv", clip)
    (tmp_path / "angles.csv").write_text(",".join("abcdefghijkl") + "\n" + "1," * 11 + "1\n")
    (tmp_path / "pixels.csv").write_text("a_x,a_y,b_x,b_y,c_x,c_y\n1,2,3,4,5,6\n")
    assert len(dataset_builder("clips", source=tmp_path).read().splits) == 2
    (tmp_path / "2.csv").write_bytes(CORRUPTIONS[corruption]((tmp_path / "0.csv").read_text()))
    with pytest.raises(UserError, match=r"^2\.csv"):
        dataset_builder("clips", source=tmp_path).read()


@pytest.mark.parametrize("rig", ["native", "humanoid"])
@pytest.mark.parametrize(("noise_cm", "fps"), [(0.5, 24), (0, 25), (0.5, 25), (0.5, 30), (0, 48)])
def test_noisy_or_retimed_copy_in_the_test_split_is_rejected(rig, noise_cm, fps):
    noise = np.random.default_rng(0).normal(0, noise_cm, CLIPS_CM[0].positions.shape)
    with pytest.raises(UserError, match="share motion"):
        build_dataset(CLIPS_CM[0], Clip(CLIPS_CM[0].positions + noise, NAMES, fps, PARENTS), rig)
    build_dataset(CLIPS_CM[0], Clip(CLIPS_CM[1].positions + noise, NAMES, fps, PARENTS), rig)


def test_noisy_copy_of_a_non_human_body_is_rejected():
    positions = CLIPS_CM[0].positions
    names = [f"point{index}" for index in range(len(NAMES))]
    noise = np.random.default_rng(0).normal(0, 0.5, positions.shape)
    with pytest.raises(UserError, match="share motion"):
        build_dataset(Clip(positions, names, 24), Clip(positions + noise, names, 25))


@pytest.mark.parametrize("name", ["blender_walk01.bvh", "cmu_daz_08_08.bvh", "fair_dab.bvh"])
def test_real_recording_matches_its_mirrored_noisy_copy_but_not_its_reverse(real_data, name):
    clip = read_clip(real_data / "data/rigs" / name)
    height = np.ptp(clip.positions[-1], axis=0).max()
    noise = np.random.default_rng(0).normal(0, height * 5 / 1700, clip.positions.shape)
    variants = [
        (clip.positions, clip.fps),
        (noise - clip.positions[:, clip.skeleton.mirror], clip.fps * 25 / 24),
        (clip.positions[::-1], clip.fps),
    ]
    recordings = [[describe_segment(*variant, clip.skeleton)] for variant in variants]
    assert {tuple(sorted(pair)) for pair in find_overlapping_pairs(recordings)} == {(0, 1)}


def test_one_gait_at_several_cadences_and_equal_speed_is_not_a_copy():
    seconds = np.arange(150)[:, None, None] / 50
    offsets = np.arange(4)[:, None]
    gaits = [
        0.1 * np.sin(cadence * seconds + offsets) + (0.3 * offsets + seconds) * [1, 0, 0]
        for cadence in (4, 4.4, 5)
    ]
    assert not find_overlapping_pairs(
        [[describe_segment(g, 50, Skeleton.make_numbered(4))] for g in gaits]
    )
