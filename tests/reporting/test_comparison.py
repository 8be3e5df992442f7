import copy
import csv
import json
import shutil

import numpy as np
import pytest

from hmp_jax import UserError, compare


@pytest.fixture
def write_results(tiny_run, tmp_path):
    """Returns a function that writes the tiny run's results with a constant error curve."""
    original = json.loads((tiny_run / "results.json").read_text())

    def write_results(error, seed=0, name="model", steps=40, **protocol):
        results = copy.deepcopy(original)
        results["protocol"] |= protocol
        results["run"]["seed"] = seed
        config = results["run"]["config"]
        config["seed"] = seed
        config["name"] = name
        config["train"]["steps"] = steps
        results["mpjpe"] = {action: [error] * 25 for action in ("walking", "average")}
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        path.write_text(json.dumps(results))
        return path

    return write_results


def test_only_runs_that_differ_in_seed_are_pooled(write_results):
    paths = [write_results(10.0), write_results(14.0, seed=1), write_results(11.0, steps=80)]
    pooled_row, longer_row = compare(paths).splitlines()[2:4]
    assert "model (train.steps=40)" in pooled_row
    assert "2 seeds" in pooled_row
    assert " 12.00 ± 2.83" in pooled_row
    assert "model (train.steps=80)" in longer_row
    assert "**11.00**" in longer_row
    with pytest.raises(UserError, match="twice with one seed"):
        compare([write_results(10.0), write_results(11.0)])


def test_unfinished_run_is_labelled(tiny_run, tmp_path, cli):
    workdir = shutil.copytree(tiny_run, tmp_path / "run")
    shutil.rmtree(workdir / "checkpoints/40")
    assert "step 30 (unfinished)" in cli("evaluate", "--workdir", workdir)
    assert "unfinished at step 30" in compare([workdir, tiny_run])


def test_protocol_mismatch_error_names_differing_keys(write_results):
    with pytest.raises(UserError, match=r"windows \(all and 256\), past \(10 and 50\)"):
        compare([write_results(1.0), write_results(1.0, windows="256", past=50)])


def test_published_rows_require_matching_protocol(write_results):
    def get_80_ms_errors(*, per_action=False, **protocol):
        path = write_results(1.0, dataset="h36m", **protocol)
        table = compare([path], "csv", per_action=per_action)
        return {
            (row.get("action"), row["method"], row["source"]): row["80 ms"]
            for row in csv.DictReader(table.splitlines())
        }

    default_errors = get_80_ms_errors()
    assert default_errors[None, "SAGGB", "SAGGB paper"] == "9.1000"
    assert (None, "KSOF", "KSOF released results (other windows)") in default_errors
    assert get_80_ms_errors(per_action=True)["walking", "SAGGB", "SAGGB paper"] == "8.8000"
    partial_errors = get_80_ms_errors(partial=True, complete_actions=["walking", "eating"])
    assert partial_errors[None, "SAGGB", "SAGGB paper"] == "7.5000"
    assert not any("TD2IP" in source for *_, source in partial_errors)
    seeded_errors = get_80_ms_errors(past=50, windows="256")
    assert seeded_errors[None, "HisRep", "HisRep released results"] == "10.4500"
    assert [method for _, method, _ in get_80_ms_errors(past=25)] == ["model", "EqMotion"]
    for unpublished_protocol in (
        {"noise": 10.0},
        {"windows": "8"},
        {"past": 50},
        {"split": "validation"},
        {"partial": True, "complete_actions": []},
    ):
        assert len(get_80_ms_errors(**unpublished_protocol)) == 1


def test_names_are_escaped_in_every_format(write_results):
    paths = [write_results(1.0, name=r"=1+1|<b>\x_&%")]
    assert r"=1+1\|\<b\>\\x\_\&%" in compare(paths)
    expected_latex = r"=1+1\textbar{}\textless{}b\textgreater{}\textbackslash{}x\_\&\%"
    assert expected_latex in compare(paths, "latex")
    assert compare(paths, "csv").splitlines()[1].startswith("'=1+1")


def test_evaluate_renames_run_and_does_not_overwrite_table(
    tiny_run, tmp_path, cli, run_failing_cli
):
    workdir = shutil.copytree(tiny_run, tmp_path / "run")
    table_path = tmp_path / "table.tex"
    cli("evaluate", "--workdir", workdir, "--config.name=Renamed")
    table_path.write_text(compare([workdir], "latex"))
    message = run_failing_cli("evaluate", "--workdir", workdir, "--output", table_path)
    assert "will not replace" in message
    assert "Averaged with the mirrored forecast: Renamed." in table_path.read_text()


def test_latex_output_is_ascii(write_results):
    table = compare([write_results(1.0, name="Δλ=½ café 模型")], "latex")
    assert table.isascii()
    assert r"$\Delta$$\lambda$=" in table
    assert r"caf\'{e} {[}U+6A21{]}{[}U+578B{]}" in table


def test_significance_depends_on_variance_of_paired_difference(tiny_run, tmp_path):
    def write_shifted_results(name, min_offset, max_offset):
        results = json.loads((tiny_run / "results.json").read_text())
        results["run"]["config"]["name"] = name
        for segments in results["stretches"].values():
            offsets = np.linspace(min_offset, max_offset, len(segments["windows"]))
            segments["errors"] = (segments["errors"] + offsets[:, None]).tolist()
        (tmp_path / name).write_text(json.dumps(results))
        return tmp_path / name

    low_variance = write_shifted_results("low_variance", -0.11, -0.09)
    high_variance = write_shifted_results("high_variance", -9, 7)
    lines = compare([tiny_run, low_variance, high_variance]).splitlines()
    low_variance_row, high_variance_row = (
        line for line in lines if "minus joint_attention" in line
    )
    assert low_variance_row.count("-0.10 ± 0.0") == low_variance_row.count("real") == 6
    assert high_variance_row.count("unclear") == 6
    baseline, improved = csv.DictReader(compare([tiny_run, low_variance], "csv").splitlines())
    improved_error = float(baseline["400 ms"]) - 0.1
    assert float(baseline["400 ms low"]) < improved_error < float(baseline["400 ms high"])
    assert float(improved["400 ms difference high"]) < 0
    assert not baseline["400 ms difference"]


def test_difference_within_seed_noise_is_not_significant(write_results):
    def write_shifted_results(error, **options):
        path = write_results(error, **options)
        results = json.loads(path.read_text())
        for segments in results["stretches"].values():
            segments["errors"] = np.add(segments["errors"], error).tolist()
        path.write_text(json.dumps(results))
        return path

    paths = [write_shifted_results(10.0 + seed, seed=seed) for seed in range(3)]
    paths += [write_shifted_results(9.0, name="small"), write_shifted_results(2.0, name="large")]
    lines = compare(paths).splitlines()
    small_gain_row, large_gain_row = (line for line in lines if "minus model" in line)
    assert small_gain_row.count("seed noise") == large_gain_row.count("real") == 6
