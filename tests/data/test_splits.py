import shutil
from collections import Counter

import numpy as np
import pytest
from builders import make_humanoid_bvh, make_random_motion

from hmp_jax import Clip, UserError, dataset_builder, read_clip, write_clip
from hmp_jax.data.split_directories import parse_directory_splits
from hmp_jax.data.user_clips import build_clips_dataset
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.motion.resampling import change_frame_rate

RIGS = ["native", "humanoid"]
CLIPS = [read_bvh("a.bvh", make_humanoid_bvh(300, seed, swing=25).encode()) for seed in range(3)]
H36M17 = (
    "Hips RightUpLeg RightLeg RightFoot LeftUpLeg LeftLeg LeftFoot Spine Neck Neck Head "
    "LeftArm LeftForeArm LeftHand RightArm RightForeArm RightHand"
)


def read_dataset(source, **options):
    return dataset_builder("clips", source=source, **options).read()


def get_splits(data):
    return {r.name: split for split, recordings in data.splits.items() for r in recordings}


def compute_splits(clips):
    clips = [("", name, clip) for name, clip in clips.items()]
    return get_splits(build_clips_dataset(clips, fps=30, rig="native", root="keep", unit_mm=1))


def is_leak_detected(first, second, rig="native"):
    clips = [("train", "first", first), ("test", "second", second)]
    try:
        build_clips_dataset(clips, fps=30, rig=rig, root="keep", unit_mm=1)
    except UserError as error:
        assert "share motion" in str(error) and "first and second" in str(error)
        return True
    return False


def replace_positions(clip, positions, fps=None):
    return Clip(positions, clip.joint_names, fps or clip.fps, clip.parents)


def make_non_human_clip(seed, frames=90):
    return Clip(make_random_motion(frames, 6, seed=seed), tuple("abcdef"), 30)


def make_transformed_copy(clip, fps):
    """Mirrors, rotates, translates, resamples, rescales and rounds, and reverses the joints."""
    axes = np.array([[0.6, 0, -0.8], [-0.8, 0, -0.6], [0, 1, 0]]) * [1, 1, -1]
    axes *= -np.sign(np.linalg.det(axes)) * 500 / clip.positions[0].std(0).max()
    positions = (
        change_frame_rate(clip.positions[:, clip.skeleton.mirror], clip.fps, fps) @ axes + 4000
    )
    return Clip(positions.round()[:, ::-1], clip.joint_names[::-1], fps)


def write_clips(root, names):
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        write_clip(root / name, make_non_human_clip(seed, 40))


@pytest.mark.parametrize(
    "directories",
    [
        "Training Validation Testing",
        "TRAIN val tests",
        "train_set Dev-Set testset",
        "TrainData valid eval",
        "train evaluation test",
        "cmu_train cmuVal 3_test",
        "train validate test_subjects",
        "test_project/train test_project/val test_project/test",
        "training/train training/val training/test",
        "anna/train/balance_test bo/val/walks anna/test/weight_training",
    ],
)
def test_common_directory_names_define_splits(directories):
    splits = parse_directory_splits([f"{directory}/a.bvh" for directory in directories.split()])
    assert list(splits.values()) == ["train", "validation", "test"]


@pytest.mark.parametrize(
    "directories",
    [
        "training/anna training/bo",
        "test test/bo",
        "anna/training bo/training",
        "test1 test2 walks",
        "weight_training walks",
        "contest trainers Valerie",
    ],
)
def test_other_directory_names_define_no_splits(directories):
    assert not parse_directory_splits([f"{directory}/a.bvh" for directory in directories.split()])


@pytest.mark.parametrize(
    "other_names", ["b.bvh", "Testing/training/b.bvh", "test/a.bvh not_for_training/b.bvh"]
)
def test_file_in_no_split_or_in_two_is_rejected(other_names):
    with pytest.raises(UserError, match=r"b\.bvh"):
        parse_directory_splits(["x/Train/a.bvh", *other_names.split()])


@pytest.mark.parametrize("rig", RIGS)
def test_copy_in_another_format_and_split_is_rejected(rig, tmp_path):
    for name, seed in {"Training/a.bvh": 0, "Training/b.bvh": 1, "Testing/c.bvh": 2}.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(make_humanoid_bvh(seed=seed))
    assert [r.name for r in read_dataset(tmp_path, rig=rig).split("test")] == ["Testing/c.bvh"]
    write_clip(
        tmp_path / "Testing/d.npz",
        make_transformed_copy(read_clip(tmp_path / "Training/b.bvh"), 25),
    )
    with pytest.raises(UserError, match=r"motion: Testing/d.npz and Training/b.bvh\. "):
        read_dataset(tmp_path, rig=rig)


@pytest.mark.parametrize(
    ("clip", "fps"), [(CLIPS[0], 12), (CLIPS[1], 100), (make_non_human_clip(0, 150), 50)]
)
def test_cuts_share_motion_only_if_they_overlap(clip, fps):
    second = round(clip.fps)
    remainder = make_transformed_copy(
        replace_positions(clip, clip.positions[2 * second + 1 :]), fps
    )
    assert is_leak_detected(clip.until(4 * second), remainder)
    assert not is_leak_detected(clip.until(2 * second), remainder)


def test_copy_with_other_proportions_is_detected():
    positions = CLIPS[0].positions.copy()
    positions[:, CLIPS[0].skeleton.list_subtree(CLIPS[0].joint_names.index("Chest"))] += [0, 12, 0]
    assert is_leak_detected(CLIPS[0], replace_positions(CLIPS[0], positions), "humanoid")


@pytest.mark.parametrize("jitter", [0, 0.3])
def test_a_shared_t_pose_or_still_pose_is_not_shared_motion(jitter):
    t_pose = read_bvh("a.bvh", make_humanoid_bvh(1, swing=0).encode()).positions
    opening = np.repeat([t_pose[0], CLIPS[2].positions[0]], 90, axis=0)
    noise = np.random.default_rng(0).normal(0, jitter, (2, *opening.shape))
    first, second = (
        replace_positions(clip, np.concatenate([opening + offsets, clip.positions]))
        for clip, offsets in zip(CLIPS, noise, strict=False)
    )
    assert not is_leak_detected(first, second)


def test_the_same_travel_from_an_origin_marker_is_not_shared_motion():
    def make_moving_clip(seed):
        positions = make_non_human_clip(0).positions[0] + make_non_human_clip(seed).positions / 100
        positions += np.arange(90)[:, None, None] * [90, 0, 0]
        positions[:, 0] = 0
        return replace_positions(make_non_human_clip(0), positions)

    assert not is_leak_detected(make_moving_clip(1), make_moving_clip(2))


def test_clips_that_share_motion_get_one_split():
    clips = {f"{seed}": make_non_human_clip(seed, 200) for seed in range(30)}
    original_splits = compute_splits(clips)
    for name, clip in list(clips.items()):
        clips[f"{name} start"] = make_transformed_copy(clip.until(70), 60)
        clips[f"{name} end"] = replace_positions(clip, clip.positions[130:])
    assert len(set(original_splits.values())) == 3
    assert all(
        split == original_splits[name.split()[0]] for name, split in compute_splits(clips).items()
    )


def test_clips_that_all_share_motion_cannot_be_split():
    clip = make_non_human_clip(0, 300)
    cuts = {
        f"{start}": replace_positions(clip, clip.positions[start : start + 150])
        for start in (0, 75, 150)
    }
    still = replace_positions(clip, clip.positions[[0] * 40])
    for clips in (cuts, dict.fromkeys("abc", still)):
        with pytest.raises(UserError, match=r"All 3 clips .* same motion"):
            compute_splits(clips)


def test_splits_ignore_file_names_and_are_stable_when_files_are_archived_or_added(tmp_path):
    names = [f"person{index}/take.npz" for index in range(100)]
    write_clips(tmp_path / "test", names[:50])
    initial_splits = get_splits(read_dataset(tmp_path / "test"))
    counts = Counter(initial_splits.values())
    assert 34 <= counts["train"] <= 46 and min(counts["validation"], counts["test"]) >= 2
    archive = shutil.make_archive(tmp_path / "takes", "zip", tmp_path, "test")
    assert get_splits(read_dataset(archive)) == {
        f"test/{name}": split for name, split in initial_splits.items()
    }
    write_clips(tmp_path / "test", names)
    assert initial_splits.items() <= get_splits(read_dataset(tmp_path / "test")).items()
    assert (
        len(
            set(
                compute_splits({f"{seed}": make_non_human_clip(seed) for seed in range(3)}).values()
            )
        )
        == 3
    )


@pytest.mark.parametrize("rig", RIGS)
def test_arrays_in_the_wrong_layout_are_rejected(rig, tmp_path):
    for index, clip in enumerate(CLIPS):
        joints = [clip.joint_names.index(name) for name in H36M17.split()]
        np.save(tmp_path / f"{index}.npy", clip.positions[:, joints])
    read_dataset(tmp_path, rig=rig, layout="h36m17", source_fps=60)
    with pytest.raises(UserError, match=r"0.npy does not fit data.layout=coco17.*h36m17"):
        read_dataset(tmp_path, rig=rig, layout="coco17", source_fps=60)
    np.savez(tmp_path / "3.npz", positions=np.roll(clip.positions[:, joints], 3, axis=1))
    with pytest.raises(UserError, match=r"3.npz does not fit data.layout=h36m17"):
        read_dataset(tmp_path, rig=rig, layout="h36m17", source_fps=60)


def test_unused_or_invalid_options_are_rejected(tmp_path):
    write_clips(tmp_path, ["a.npz", "b.npz"])
    for options, message in [
        ({"layout": "coco17"}, "data.layout=coco17 has no effect"),
        ({"source_fps": 60}, "30 Hz"),
        ({"rig": "natives"}, "Did you mean 'native'"),
    ]:
        with pytest.raises(UserError, match=message):
            read_dataset(tmp_path, **options)


@pytest.fixture(scope="module")
def walks(real_data):
    builder = dataset_builder("cmu", source=real_data / "data/cmu_mocap", allow_partial=True)
    data = builder.read()
    rig = data.description.skeleton
    recordings = [r for r in data.split("train") if r.action == "walking"]
    return [Clip(r.positions, rig.names, 60, rig.parents) for r in recordings]


@pytest.mark.parametrize("rig", RIGS)
def test_real_walks_differ_from_each_other_but_not_from_their_copies(walks, rig):
    for index, walk in enumerate(walks):
        assert is_leak_detected(
            walk, make_transformed_copy(replace_positions(walk, walk.positions[13:]), 12), rig
        )
        assert not any(is_leak_detected(walk, other, rig) for other in walks[:index])


def test_real_recording_is_detected_on_another_exporters_rig(walks, real_data):
    export = read_clip(real_data / "data/rigs/cmu_cgspeed_02_01.bvh")  # opens with a T-pose
    assert [is_leak_detected(walk, export, "humanoid") for walk in walks] == [
        True,
        False,
        False,
        False,
        False,
    ]


@pytest.mark.parametrize("rig", RIGS)
def test_real_tracker_noise_passes_the_layout_check(real_data, rig, tmp_path):
    positions = np.load(real_data / "data/rigs/video2bvh_3d_pose_17j.npy")
    for index, cut in enumerate(np.split(positions, 30)):
        np.save(tmp_path / f"{index:02}.npy", cut)
    read_dataset(tmp_path, rig=rig, layout="h36m17", source_fps=30)
    with pytest.raises(UserError, match=r"00.npy does not fit data.layout=coco17"):
        read_dataset(tmp_path, rig=rig, layout="coco17", source_fps=30)
