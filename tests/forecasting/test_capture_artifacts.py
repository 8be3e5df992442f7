"""Gaps, zeros, invalid clocks and props in the output of trackers and animation tools."""

import datetime

import numpy as np
import pytest
from builders import make_humanoid_bvh

from hmp_jax import Clip, UserError, read_clip, write_clip
from hmp_jax.data.user_clips import build_clips_dataset
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.motion.layouts import get_layout_skeleton

TEXT = make_humanoid_bvh()
CLIP = read_bvh("a.bvh", TEXT.encode())
HAND = CLIP.joint_names.index("LeftHand")


def make_clip(positions):
    return Clip(positions, CLIP.joint_names, 60, CLIP.parents)


def insert_gap(frames, joints, value=np.nan):
    positions = CLIP.positions.copy()
    positions[frames, joints] = value
    return positions


@pytest.mark.parametrize("missing_value", [np.nan, 0.0])
def test_missing_person_has_no_forecast_until_the_buffer_refills(bundled, missing_value):
    stream = bundled.stream(CLIP.skeleton)
    reasons = []
    for frame, pose in enumerate(insert_gap(slice(40, 80), slice(None), missing_value)):
        future = stream.push(frame / 60, pose)
        assert (future is None) == (frame < 18 or 46 <= frame < 98) == bool(stream.lack)
        reasons.append(stream.lack)
    assert "LeftHand" in reasons[60] and "0.30 s of continuous motion" in reasons[90]
    with pytest.raises(UserError, match="The end of the clip has only NaN"):
        bundled.forecast(make_clip(insert_gap(slice(90, None), slice(None), missing_value)))


def test_occluded_joint_has_no_radius(bundled):
    radii = bundled.forecast(make_clip(insert_gap(slice(90, None), HAND))).radii
    assert np.isnan(radii).any(0).nonzero()[0].tolist() == [HAND]


def test_zeros_are_gaps_except_for_a_fixed_root(bundled):
    is_missing = np.random.default_rng(0).random(CLIP.positions.shape[:2]) < 0.1
    zeros, gaps = (np.where(is_missing[..., None], value, CLIP.positions) for value in (0, np.nan))
    np.testing.assert_array_equal(
        *(bundled.forecast(make_clip(x)).positions for x in (zeros, gaps))
    )
    root_relative = CLIP.positions - CLIP.positions[:, :1]
    futures = [
        bundled.forecast(make_clip(root_relative + shift)).positions - shift for shift in (0, 7)
    ]
    np.testing.assert_allclose(*futures, atol=0.01)


def test_errors_name_an_invalid_clock_layout_or_type(bundled):
    stream = bundled.stream(CLIP.skeleton)
    with pytest.raises(UserError, match="33 s apart.*in seconds"):
        for frame, pose in enumerate(CLIP.positions):
            stream.push(33 * frame, pose)
    with pytest.raises(UserError, match="time must be a number"):
        stream.push(datetime.datetime.now(), pose)
    with pytest.raises(UserError, match="clip must be a Clip"):
        bundled.forecast(CLIP.positions)
    with pytest.raises(UserError, match="'h36m32' or 'h36m17'"):
        get_layout_skeleton("h36m")
    with pytest.raises(UserError, match="joint order does not fit"):
        bundled.forecast(make_clip(np.roll(CLIP.positions, 3, axis=1)))


@pytest.mark.parametrize("rig", ["native", "humanoid"])
def test_training_fills_short_gaps_and_splits_at_long_gaps(rig):
    def build_recordings(positions):
        clips = [("train", "a", make_clip(positions))]
        return build_clips_dataset(clips, fps=60, rig=rig, root="keep", unit_mm=10).splits["train"]

    (complete,) = build_recordings(CLIP.positions)
    (filled,) = build_recordings(insert_gap(slice(40, 42), HAND))
    np.testing.assert_allclose(filled.positions, complete.positions, atol=1)  # mm
    first, second = build_recordings(insert_gap(slice(40, 60), HAND))
    np.testing.assert_allclose(first.positions, complete.positions[:40], atol=1)
    np.testing.assert_allclose(second.positions, complete.positions[60:], atol=1)


CHAIR = "Chair\n{\nOFFSET 90 0 40\nCHANNELS 3 Xrotation Yrotation Zrotation\n}\n"
SCENE = (
    "ROOT Scene\n{\nOFFSET 0 0 0\n"
    "CHANNELS 6 Xposition Yposition Zposition Xrotation Yrotation Zrotation\nJOINT Hips"
)


@pytest.mark.parametrize("shared_root", [True, False])
def test_prop_is_static_and_does_not_affect_the_body(bundled, tmp_path, shared_root):
    head, rows = TEXT.split("0.0166667\n")
    if shared_root:
        head = head.replace("ROOT Hips", SCENE).replace("MOTION", f"JOINT {CHAIR}}}\nMOTION")
    else:
        head = head.replace("MOTION", f"ROOT {CHAIR}MOTION")
    root_values = "0 0 0 0 0 0 " if shared_root else ""
    rows = "".join(f"{root_values}{row} 0 0 0\n" for row in rows.splitlines())
    written = []
    for clip in (CLIP, read_bvh("b.bvh", f"{head}0.0166667\n{rows}".encode())):
        write_clip(tmp_path / "next.bvh", bundled.forecast(clip), after=clip)
        written.append(read_clip(tmp_path / "next.bvh").positions)
    np.testing.assert_allclose(written[1][:, int(shared_root) : -1], written[0], atol=1e-3)
    np.testing.assert_allclose(written[1][:, -1], [[90, 0, 40]] * 60)


def test_real_recordings_continue_without_flips_or_slowing(bundled, real_data, tmp_path):
    for name in ("cmu_daz_08_08", "blender_walk01", "bandai_walk_normal_001"):
        clip = read_clip(real_data / f"data/rigs/{name}.bvh")
        write_clip(tmp_path / "a.bvh", bundled.forecast(clip, seconds=2), after=clip)
        future = read_clip(tmp_path / "a.bvh")
        fps = round(clip.fps)
        rotations = future.animation.rig.compute_local_pose(future.animation.values)[1]
        cosines = ((rotations[1:] * rotations[:-1]).sum((-1, -2)) - 1) / 2
        assert np.degrees(np.arccos(cosines.min())) * clip.fps < 750, name  # degrees/s
        hip = future.positions[:, clip.joint_names.index(bundled.match(clip)["left_hip"])]
        speed = np.linalg.norm(np.diff(hip, axis=0), axis=-1)
        assert speed[fps : fps * 3 // 2].mean() > 0.6 * speed[:fps].mean(), name
