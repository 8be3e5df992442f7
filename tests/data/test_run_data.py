"""A stored run's `clips` dataset is restored from its stored splits and joint matches."""

import json
import shutil

import pytest
from builders import make_humanoid_bvh

from hmp_jax import UserError, get_config, load_data
from hmp_jax.config.datasets import load_run_data
from hmp_jax.data import user_clips
from hmp_jax.models.task import Normalisation
from hmp_jax.runs.metadata import RunMetadata

DATA_DIR = "tensorflow_datasets.core.constants.DATA_DIR"


@pytest.fixture
def metadata(tmp_path, monkeypatch):
    """A run's metadata as it is read from `run.json`, on a machine without the built dataset."""
    (tmp_path / "clips").mkdir()
    for seed in range(4):
        (tmp_path / f"clips/patient{seed}.bvh").write_text(make_humanoid_bvh(30, seed))
    config = get_config("humanoid:clips", {"data.source": tmp_path / "clips"}).to_dict()
    monkeypatch.setattr(DATA_DIR, str(tmp_path / "first"))
    metadata = RunMetadata(config, load_data(config).description, Normalisation((), 1, 1, 1, 1))
    monkeypatch.setattr(DATA_DIR, str(tmp_path / "second"))
    return RunMetadata.from_json(json.loads(json.dumps(metadata.to_json())))


@pytest.mark.parametrize("changed_step", ["splitter", "matcher"])
def test_run_data_does_not_depend_on_the_current_splitter_or_matcher(
    metadata, monkeypatch, changed_step
):
    assign_splits = user_clips.assign_splits
    make_retargeting = user_clips.make_retargeting

    def rotate_splits(files):
        first, *others = assign_splits(files)
        return [*others, first]

    def match_without_head(clip):
        return make_retargeting(clip, {"head": ""})

    if changed_step == "splitter":
        monkeypatch.setattr(user_clips, "assign_splits", rotate_splits)
    else:
        monkeypatch.setattr(user_clips, "make_retargeting", match_without_head)
    expected = metadata.description.fingerprint
    assert load_data(metadata.config).description.fingerprint != expected
    data = load_run_data(metadata.config, metadata.description, "run")
    assert data.description.fingerprint == expected


@pytest.mark.parametrize(
    ("file_name", "reason"),
    [("patient0.bvh", "its fingerprint is"), ("new.bvh", "added or removed: new.bvh")],
)
def test_changed_source_is_reported_by_name(metadata, tmp_path, file_name, reason):
    (tmp_path / "clips" / file_name).write_text(make_humanoid_bvh(30, seed=9))
    with pytest.raises(UserError, match=f"data.source=.*clips now reads differently: .*{reason}"):
        load_run_data(metadata.config, metadata.description, "run")


def test_archived_copy_of_the_source_is_accepted(metadata, tmp_path):
    archive = shutil.make_archive(tmp_path / "copy", "zip", tmp_path, "clips")
    config = {"data": metadata.config["data"] | {"source": archive}}
    data = load_run_data(config, metadata.description, "run")
    assert data.description.fingerprint == metadata.description.fingerprint


def test_shareable_metadata_has_no_file_names(metadata):
    assert "patient0" in json.dumps(metadata.to_json())
    assert "patient0" not in json.dumps(metadata.without_private_fields().to_json())
