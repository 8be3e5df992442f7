import pytest

from hmp_jax.config.spec import parse_config
from hmp_jax.config.unused_keys import reject_unused_keys
from hmp_jax.workflows.experiments import list_experiments
from hmp_jax.workflows.reproduction import make_variant_config


@pytest.mark.slow
def test_reproduce_reuses_finished_runs_and_resumes_unfinished_runs(cli, run_failing_cli, tmp_path):
    arguments = [
        "--dataset=synthetic",
        "--host=zero_velocity",
        "--seeds=1",
        "--budget=32",
        f"--workdir={tmp_path}",
    ]
    table = cli("reproduce", "td2ip-frechet", *arguments)
    assert "zero_velocity + TD2IP" in table and "32 windows" in table
    finished, unfinished = sorted(tmp_path.glob("*/results.json"))
    renamed = finished.parent.rename(tmp_path / "zero_velocity_synthetic_00000000_seed0")
    finished = renamed / finished.name  # as named by a release that hashed other keys
    modification_time = finished.stat().st_mtime_ns
    unfinished.unlink()
    assert "1000 ms" in cli("reproduce", "td2ip-hosts", *arguments)
    assert finished.stat().st_mtime_ns == modification_time and unfinished.exists()
    assert len(list(tmp_path.glob("*/run.json"))) == 2
    run_path = finished.with_name("run.json")
    run_path.write_text(run_path.read_text().replace('"fingerprint": "', '"fingerprint": "other'))
    assert "data has changed" in run_failing_cli("reproduce", "td2ip-hosts", *arguments)


@pytest.mark.slow
def test_cached_results_rebuild_the_table_without_training(cli, tmp_path):
    arguments = ["td2ip-hosts", "--dataset=synthetic", "--host=zero_velocity", "--budget=32"]
    arguments += ["--seeds=2", "--variant-seeds=1", f"--results={tmp_path}/cache"]
    table = cli("reproduce", *arguments, f"--workdir={tmp_path}/first")
    assert "2 seeds" in table and "1 seed " in table and "minus zero_velocity" in table
    assert len(list(tmp_path.glob("cache/synthetic/zero_velocity,*.json"))) == 3
    assert cli("reproduce", *arguments, f"--workdir={tmp_path}/second") == table
    assert not (tmp_path / "second").exists()


def test_every_variant_has_a_valid_config_and_a_unique_label():
    for experiment in list_experiments().values():
        variants = [variant for group in experiment.groups for variant in group]
        assert len({variant.label for variant in variants}) == len(variants)
        for variant in variants:
            config = make_variant_config(variant, experiment.dataset or "cmu", 0, 48_000, {})
            reject_unused_keys(parse_config(config.to_dict()))
