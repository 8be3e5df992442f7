"""TRC, C3D and tables in the `clips` dataset."""

import hashlib
import json

import numpy as np
import pytest

from hmp_jax import Clip, UserError, dataset_builder, write_clip
from hmp_jax.data.user_clips import CLIP_OPTIONS
from hmp_jax.motion.layouts import get_layout_skeleton

NAMES = ["a", "b", "c", "d"]


def make_clip(seed, names=NAMES, scale=1, unit_mm=None):
    positions = np.random.default_rng(seed).normal(0, 300, (12, len(names), 3))
    return Clip(positions * scale, names, 30, unit_mm=unit_mm)


def make_builder(source, **options):
    return dataset_builder("clips", source=source, data_dir=source.parent / "built", **options)


def get_splits(data):
    return {r.name: split for split, recordings in data.splits.items() for r in recordings}


@pytest.fixture
def source(tmp_path):
    for seed, split in enumerate(["train", "test"]):
        write_clip(tmp_path / f"clips/{split}/a.npz", make_clip(seed))
    return tmp_path / "clips"


def test_auxiliary_tables_change_neither_the_data_nor_the_build_key(source, caplog):
    digest = hashlib.sha256()
    for name in "test/a.npz", "train/a.npz":
        content = (source / name).read_bytes()
        digest.update(f"{name}\0{len(content)}\0".encode() + content)
    options = CLIP_OPTIONS | {"splitting": "motion"}
    del options["body_model"]
    key = hashlib.sha256(json.dumps([digest.hexdigest(), options]).encode()).hexdigest()[:16]
    assert make_builder(source).builder_config.name == f"source_{key}"

    (source / "labels.csv").write_text("file,label\na.npz,walk\n")
    (source / "imu.tsv").write_text("time\tpos_x\tpos_y\tpos_z\n0\t1\t2\t3\n")
    (source / "notes.csv").write_bytes("é".encode("utf-16"))
    assert make_builder(source).builder_config.name == f"source_{key}"
    assert get_splits(make_builder(source).read()) == {"train/a.npz": "train", "test/a.npz": "test"}
    assert "labels.csv is not a table of points" in caplog.text

    write_clip(source / "train/b.CSV", make_clip(2))
    assert make_builder(source).builder_config.name != f"source_{key}"
    assert "train/b.CSV" in get_splits(make_builder(source).read())


def test_each_person_is_an_anonymous_recording_in_the_split_of_their_file(tmp_path):
    labels = [f"{person}:{name}" for person in ("Anna", "Bert") for name in NAMES]
    for seed in range(4):
        write_clip(tmp_path / f"clips/{seed}.trc", make_clip(seed, labels))
    splits = get_splits(make_builder(tmp_path / "clips").read())
    assert len(splits) == 8
    assert set(splits.values()) == {"train", "validation", "test"}
    assert all(splits[f"{n}.trc (person 1)"] == splits[f"{n}.trc (person 2)"] for n in range(4))


def test_files_are_converted_to_one_unit(tmp_path):
    write_clip(tmp_path / "clips/train/a.trc", make_clip(0, scale=1e-3, unit_mm=1000))
    write_clip(tmp_path / "clips/test/a.c3d", make_clip(1, unit_mm=1))
    data = make_builder(tmp_path / "clips", unit_mm=1.0).read()
    for seed, split in enumerate(["train", "test"]):
        np.testing.assert_allclose(
            data.splits[split][0].positions, make_clip(seed).positions, atol=1e-2
        )


def test_layout_names_numbered_columns_and_is_rejected_for_named_ones(tmp_path):
    for seed in range(2):
        write_clip(
            tmp_path / f"numbered/{seed}.csv",
            make_clip(seed, [f"P{n}" for n in range(17)]).until(5),
        )
        write_clip(tmp_path / f"named/{seed}.csv", make_clip(seed))
    data = make_builder(tmp_path / "numbered", layout="coco17").read()
    assert data.description.skeleton.names == get_layout_skeleton("coco17").names
    with pytest.raises(UserError, match="has no effect"):
        make_builder(tmp_path / "named", layout="coco17").read()
