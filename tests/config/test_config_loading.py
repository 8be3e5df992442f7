import itertools

import pytest
from conftest import ROOT

from hmp_jax import UserError, base_config, get_config
from hmp_jax.config import discovery
from hmp_jax.config.loading import apply_overrides, get_overridden_keys
from hmp_jax.config.reference import format_key_reference
from hmp_jax.config.spec import parse_config
from hmp_jax.config.unused_keys import find_unused_keys, reject_unused_keys
from hmp_jax.workflows.experiments import list_experiments
from hmp_jax.workflows.reproduction import make_variant_config


def test_every_shipped_config_and_experiment_is_valid():
    for model in discovery.list_shipped_files("configs"):
        for dataset in discovery.list_shipped_datasets():
            config = get_config(f"{model}:{dataset}")
            parse_config(config.to_dict())
            assert config.name == model
    for experiment in list_experiments().values():
        for variant in itertools.chain(*experiment.groups):
            parse_config(make_variant_config(variant, "h36m", 0, 1000, {}).to_dict())


def test_unused_key_is_accepted_only_at_its_shipped_value():
    spec = parse_config(get_config("joint_attention", {"loss.name": "adaptive"}).to_dict())
    reject_unused_keys(spec)
    assert spec.loss.frame_decay and "loss.frame_decay" in find_unused_keys(spec)
    config = base_config("saggb")
    config.train.stepz = 5
    with pytest.raises(UserError, match="train.stepz=5 would have no effect: nothing reads it"):
        reject_unused_keys(parse_config(config.to_dict()))


def test_key_missing_from_stored_config_gets_its_default():
    config = get_config("saggb").to_dict()
    del config["augment"]["calm"], config["model"]["dropout"], config["td2ip"]
    assert parse_config(config).config == get_config("saggb").to_dict()


def test_overridden_keys_are_tracked_outside_the_config_values():
    shipped = get_config("saggb")
    config = get_config("saggb", {"train.steps": shipped.train.steps})
    assert config == shipped and config.to_dict() == shipped.to_dict()
    assert get_overridden_keys(apply_overrides(config, {"seed": 1})) == {"train.steps", "seed"}
    assert get_overridden_keys(config) == {"train.steps"}
    assert not get_overridden_keys(shipped)
    assert not get_overridden_keys(config.to_dict())


def test_key_reference_is_up_to_date():
    assert format_key_reference() == (ROOT / "docs/keys.md").read_text("utf-8").strip()
