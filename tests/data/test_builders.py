import functools
import http.server
import io
import os
import pickle
import shutil
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow_datasets as tfds
from builders import make_humanoid_bvh, write_3dpw, write_expmap
from scipy.spatial.transform import Rotation

from hmp_jax import (
    Clip,
    MotionBuilder,
    MotionData,
    UserError,
    dataset_builder,
    get_config,
    load_data,
    read_clip,
    write_clip,
)
from hmp_jax.data import cmu_download
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.motion.kinematics import convert_expmap_to_positions
from hmp_jax.motion.skeleton import load_benchmark_offsets

CMU_FILES = list(cmu_download.read_pinned_hashes())
WALK = "train/walking/walking_1.txt"


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    root = tmp_path_factory.mktemp("cmu")
    write_expmap(root, CMU_FILES, 117, rows=12)
    return root


@pytest.fixture
def source(original, tmp_path):
    return shutil.copytree(original, tmp_path / "données" / "cmu_mocap")


def load_dataset(name, source, **options):
    return dataset_builder(name, source=source, **options).load()


def compute_fingerprint(source):
    return load_dataset("cmu", source).description.fingerprint


def test_line_endings_case_hidden_files_and_archives_do_not_change_the_data(
    original, source, tmp_path
):
    text = (source / WALK).read_text()
    (source / WALK).unlink()
    (source / "train/walking/Walking_1.TXT").write_bytes(
        ("\ufeff" + text + "\n  \n").replace(",", ", ").replace("\n", "\r\n").encode()
    )
    for ignored_name in (
        ".DS_Store",
        "train/walking/._walking_2.txt",
        f"__MACOSX/{WALK}",
        "train/walking_extra/walking_extra_1.txt",
        WALK + ".npy",
    ):
        (source / ignored_name).parent.mkdir(parents=True, exist_ok=True)
        (source / ignored_name).write_bytes(b"\xff\0")
    archives = [
        shutil.make_archive(tmp_path / "a", kind, source.parent) for kind in ("zip", "gztar")
    ]
    assert {compute_fingerprint(path) for path in (source, source.parent, *archives)} == {
        compute_fingerprint(original)
    }


def test_plain_tfds_calls_work(original):
    builder = dataset_builder("cmu", source=original)
    builder.download_and_prepare()
    example = builder.as_data_source(split="test")[0]
    assert (example["action"], example["fps"], example["positions"].shape) == (
        b"basketball",
        60,
        (6, 38, 3),
    )
    assert len(tfds.builder_from_directory(builder.data_dir).as_data_source(split="train")) == 40
    assert len(tfds.data_source("cmu", split="test", builder_kwargs={"source": original})) == 8


def test_tfds_manual_dir_and_file_format_options_work(original, tmp_path):
    (tmp_path / "manual").mkdir()
    shutil.make_archive(tmp_path / "manual/cmu", "zip", original)
    for manual_directory in (original, tmp_path / "manual"):
        manual = {"download_config": tfds.download.DownloadConfig(manual_dir=manual_directory)}
        dataset_builder("cmu")
        examples = tfds.data_source(
            "cmu",
            split="train[:3]",
            data_dir=tmp_path / "tfds",
            builder_kwargs={"file_format": "array_record"},
            download_and_prepare_kwargs=manual,
        )
        assert len(examples) == 3
    assert len(list(tmp_path.rglob("cmu-train.array_record*"))) == 2
    actual = dataset_builder("cmu", source=original, data_dir=tmp_path / "tfds").load()
    expected = load_dataset("cmu", original).splits["test"][3].positions
    np.testing.assert_array_equal(actual.splits["test"][3].positions, expected)


def test_missing_files_are_reported_unless_allow_partial(source):
    (source / WALK).unlink()
    with pytest.raises(UserError, match=WALK):
        load_dataset("cmu", source)
    description = load_dataset("cmu", source, allow_partial=True).description
    assert (description.missing, description.incomplete_actions) == ((WALK,), ("walking",))


@pytest.mark.parametrize(
    ("corrupt_row", "message"),
    [
        (
            lambda row: row[:200].rstrip(",-"),
            r"walking_1.txt, line 4: \d+ comma-separated values, not 117",
        ),
        (lambda row: "nan" + row[row.index(",") :], "walking_1.txt, line 4: a value is not"),
        (lambda row: "x" + row, "walking_1.txt, line 4: a value is not"),
    ],
)
def test_malformed_row_is_reported_with_its_line(source, corrupt_row, message):
    rows = (source / WALK).read_text().splitlines()
    rows[3] = corrupt_row(rows[3])
    (source / WALK).write_text("\n".join(rows))
    with pytest.raises(UserError, match=message):
        load_dataset("cmu", source)


def test_one_recording_in_two_splits_is_rejected(source):
    (source / "test/soccer/soccer_1.txt").write_bytes(
        (source / WALK).read_bytes().replace(b"\n", b"\r\n")
    )
    with pytest.raises(UserError, match=f"{WALK}.*test/soccer/soccer_1.txt"):
        load_dataset("cmu", source)


def test_changed_source_is_rebuilt_despite_equal_size_and_mtime(source):
    before = compute_fingerprint(source)
    status = (source / WALK).stat()
    (source / WALK).write_bytes((source / WALK).read_bytes().replace(b"1", b"2"))
    os.utime(source / WALK, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert compute_fingerprint(source) != before


def test_interrupted_build_is_not_prepared(source, tmp_path, monkeypatch):
    builder = dataset_builder("cmu", source=source, data_dir=tmp_path / "tfds")
    generate = builder._generate_examples

    def generate_then_interrupt(split):
        yield from generate(split)
        if split == "test":
            raise KeyboardInterrupt

    monkeypatch.setattr(builder, "_generate_examples", generate_then_interrupt)
    with pytest.raises(KeyboardInterrupt):
        builder.load()
    second_builder = dataset_builder("cmu", source=source, data_dir=tmp_path / "tfds")
    assert not second_builder.is_prepared()
    assert len(second_builder.load().splits["test"]) == 8


def test_archive_members_cannot_be_written_outside_the_archive(source, tmp_path):
    # `..` has no effect at the root, so each name resolves to `target` from any directory.
    target = tmp_path / "escaped"
    traversal = "../" * 64 + target.relative_to(target.anchor).as_posix()
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(source, "cmu")
        archive.add(source / WALK, f"{traversal}/{WALK}")
        archive.addfile(tarfile.TarInfo(f"{target}/absolute.txt"), io.BytesIO())
    assert compute_fingerprint(tmp_path / "a.tar") == compute_fingerprint(source)
    assert not target.exists()


def test_corrupt_archive_is_reported_by_name(source, tmp_path):
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.write(source / WALK, WALK)
    (tmp_path / "b.zip").write_bytes((tmp_path / "b.zip").read_bytes()[:-40])
    with pytest.raises(UserError, match=r"b\.zip"):
        load_dataset("cmu", tmp_path / "b.zip")


def test_holdout_moves_one_training_file_per_action(original):
    data = load_data(get_config("zero_velocity:cmu", {"data.source": original, "data.holdout": 4}))
    assert {split: len(recordings) for split, recordings in data.splits.items()} == {
        "train": 32,
        "validation": 8,
        "test": 8,
    }
    assert all(
        r.name.startswith("train/") and r.name.endswith("_4.txt") for r in data.splits["validation"]
    )


def test_h36m_splits_by_subject(tmp_path):
    write_expmap(
        tmp_path / "h3.6m/dataset", [f"S{s}/walking_1.txt" for s in (1, 5, 6, 11)], 99, rows=9
    )
    data = load_dataset("h36m", tmp_path, allow_partial=True)
    subjects = {split: [r.subject for r in recordings] for split, recordings in data.splits.items()}
    assert subjects == {"train": ["S1", "S6"], "validation": ["S11"], "test": ["S5"]}
    assert data.splits["test"][0].positions.shape == (5, 32, 3)
    assert len(data.description.missing) == 206


@pytest.mark.parametrize("name", ["h36m", "3dpw"])
def test_licensed_datasets_print_registration_instructions(name):
    with pytest.raises(UserError, match=r"register.*http.*--config\.data\.source"):
        dataset_builder(name).download_and_prepare()


def test_3dpw_yields_each_person_in_mm_relative_to_the_pelvis(tmp_path):
    write_3dpw(tmp_path / "sequenceFiles", {"train": 24, "validation": 12, "test": 24}, frames=3)
    data = load_dataset("3dpw", tmp_path)
    path = tmp_path / "sequenceFiles/test/downtown_bar_00.pkl"
    second = pickle.loads(path.read_bytes())["jointPositions"][1].reshape(3, 24, 3)
    np.testing.assert_allclose(
        data.splits["test"][2].positions, 1000 * (second - second[:, :1]), atol=1e-4
    )
    assert len(data.splits["test"]) == 36 and not data.description.missing
    shutil.copy(path, path.with_name("downtown_bar_00 (1).pkl"))
    assert load_dataset("3dpw", tmp_path).description.fingerprint == data.description.fingerprint
    path.unlink()
    with pytest.raises(UserError, match="lacks 1 of the benchmark's files: test/downtown_bar_00"):
        load_dataset("3dpw", tmp_path)
    partial = load_dataset("3dpw", tmp_path, allow_partial=True).description
    assert partial.missing == ("test/downtown_bar_00.pkl",)
    path.with_name("downtown_bar_00 (1).pkl").rename(path.parents[1] / "train" / path.name)
    with pytest.raises(UserError, match="belongs to the test split"):
        load_dataset("3dpw", tmp_path, allow_partial=True)


def test_cmu_download_resumes_after_a_truncated_transfer(original, tmp_path, monkeypatch):
    truncated_paths = {f"/{WALK}"}
    requested = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def copyfile(self, source, output):
            requested.append(self.path)
            output.write(source.read(100 if self.path in truncated_paths else -1))

        def log_message(self, *_):
            pass

    hashes = {
        name: cmu_download.compute_git_blob_hash((original / name).read_bytes())
        for name in CMU_FILES
    }
    with http.server.HTTPServer(
        ("127.0.0.1", 0), functools.partial(Handler, directory=original)
    ) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr(cmu_download, "URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(cmu_download, "read_pinned_hashes", lambda: hashes)
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        with pytest.raises(UserError, match=WALK):
            dataset_builder("cmu").load()
        assert not (tmp_path / "hmp-jax/cmu_mocap" / WALK).exists()
        truncated_paths.clear()
        assert compute_fingerprint("") == compute_fingerprint(original)
        server.shutdown()
    assert len(requested) == 49


def test_pinned_hashes_match_the_real_files(real_data):
    content = (real_data / "data/cmu_mocap" / WALK).read_bytes()
    assert cmu_download.compute_git_blob_hash(content) == cmu_download.read_pinned_hashes()[WALK]


def test_concurrent_builds_of_one_dataset_succeed(original, tmp_path):
    first, *others = (dataset_builder("cmu", source=original, data_dir=tmp_path) for _ in range(3))
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda builder: builder.download_and_prepare(), others))
    assert [len(builder.load().splits["test"]) for builder in (first, *others)] == [8] * 3


def test_corrupt_build_is_reported_with_its_directory(original, tmp_path):
    dataset_builder("cmu", source=original, data_dir=tmp_path).load()
    next(tmp_path.rglob("*train.parquet*")).write_bytes(b"truncated")
    with pytest.raises(UserError, match=f"{tmp_path}.* is corrupt. Delete it"):
        dataset_builder("cmu", source=original, data_dir=tmp_path).load()


@pytest.mark.parametrize("first_build", ["complete", "truncated"])
def test_parquet_split_with_over_100_recordings_is_complete(tmp_path, monkeypatch, first_build):
    class Many(MotionBuilder):
        def read(self):
            recordings = [np.full((2, 1, 3), index) for index in range(351)]
            return MotionData.from_arrays(train=recordings[1:], test=recordings[:1], fps=25)

    if first_build == "truncated":
        adapter = tfds.core.file_adapters.ParquetFileAdapter
        write = adapter.write_examples
        with monkeypatch.context() as patch:
            patch.setattr(adapter, "write_examples", lambda path, rows: write(path, rows[:100]))
            Many(data_dir=tmp_path).download_and_prepare()
        assert not Many(data_dir=tmp_path).is_prepared()
    recordings = Many(data_dir=tmp_path).load().splits["train"]
    assert [recording.positions[0, 0, 0] for recording in recordings] == list(range(1, 351))
    assert Many(data_dir=tmp_path).as_data_source(split="train")[349]["name"] == b"train[349]"


def test_odd_rows_add_training_recordings_and_keep_the_fingerprint(original):
    default, with_odd_rows = (
        load_data(
            get_config(
                "zero_velocity:cmu",
                {"data.source": original, "data.holdout": 4, "data.odd_rows": odd},
            )
        )
        for odd in (False, True)
    )
    assert default.description == with_odd_rows.description
    assert [len(recordings) for recordings in with_odd_rows.splits.values()] == [64, 8, 8]
    assert not any("_4.txt" in recording.name for recording in with_odd_rows.splits["train"])
    odd = next(
        recording
        for recording in with_odd_rows.splits["train"]
        if recording.name == f"{WALK}#odd rows"
    )
    rows = np.loadtxt(original / WALK, delimiter=",")[1::2]
    skeleton = with_odd_rows.description.skeleton
    np.testing.assert_array_equal(
        odd.positions,
        convert_expmap_to_positions(rows, skeleton.parents, load_benchmark_offsets("cmu")),
    )


def test_cmu_stand_in_has_one_body_and_no_root_motion(real_data, tmp_path):
    clip = read_clip(real_data / "data/rigs/cmu_cgspeed_02_01.bvh")
    rotation = Rotation.random(random_state=0).as_matrix()
    files = {
        "cmu_clips/train/a": clip.positions[100:200],
        "cmu_12hz/train/a": clip.positions[100:200:10],
        "cmu_12hz/train/b": 3 * clip.positions[100:200] @ rotation + 50,
        "cmu_clips/validation/c": clip.positions[200:],
    }
    for name, positions in files.items():
        write_clip(tmp_path / f"{name}.npz", Clip(positions, clip.joint_names, 120))
    data = load_dataset("cmu_stand_in", tmp_path)
    first, moved = (recording.positions for recording in data.splits["train"])
    np.testing.assert_allclose(first, moved, atol=0.01)
    pose = dict(zip(data.description.skeleton.names, first.mean(0), strict=True))
    assert pose["Head"][1] > 450 and pose["LeftFoot"][1] < -700
    assert pose["LeftArm"][0] > 100 and pose["LeftToeEnd"][2] > pose["LeftFoot"][2]
    np.testing.assert_allclose(np.linalg.norm(first[:, 5] - first[:, 4], axis=-1), 425, 1e-3)


def test_cmu_takes_prefers_full_rate_recordings_and_splits_at_glitches(tmp_path):
    clip = read_bvh("a.bvh", make_humanoid_bvh(frames=400).encode())
    low_rate_positions = clip.positions[::5].copy()
    low_rate_positions[40, clip.joint_names.index("LeftHand")] += 150
    for index, name in enumerate(("train/1", "validation/2")):
        (tmp_path / "cmu_clips" / name).parent.mkdir(parents=True)
        (tmp_path / f"cmu_clips/{name}.bvh").write_text(
            make_humanoid_bvh(frames=200, seed=index + 1)
        )
    for name in ("train/1", "train/3", "validation/4"):
        path = tmp_path / f"cmu_12hz/{name}.npz"
        write_clip(path, Clip(low_rate_positions, clip.joint_names, 12, clip.parents))
    splits = load_dataset("cmu_takes", tmp_path).splits
    assert [(r.name, r.action) for split in splits.values() for r in split] == [
        ("cmu_12hz/train/3#0", "interpolated"),
        ("cmu_12hz/train/3#1", "interpolated"),
        ("cmu_clips/train/1", "all"),
        ("cmu_clips/validation/2", "all"),
    ]
    (centred,) = load_dataset("cmu_dlow", tmp_path).splits["validation"]
    (real,) = splits["validation"]
    relative = real.positions - real.positions[:, :1]
    np.testing.assert_allclose(centred.positions[::5], relative[::3][:34], atol=0.01)
