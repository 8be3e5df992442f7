"""Training in subprocesses: kills, signals, write failures, and multiple devices and hosts."""

import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time

import jax
import numpy as np
import pytest
from builders import make_humanoid_bvh
from conftest import ROOT, TINY_FLAGS, read_latest_checkpoint, start_main, wait_for_process

from hmp_jax.runs.run_directory import read_log, read_results

pytestmark = pytest.mark.slow
LONG_RUN_FLAGS = [*TINY_FLAGS, "--config.train.steps=200", "--config.train.checkpoint_every=20"]
ONE_DEVICE = {"JAX_NUM_CPU_DEVICES": "1"}
BATCH_NORM_FLAGS = [
    "--config=traj_gcn", *TINY_FLAGS, "--config.td2ip.inverse=True", "--config.augment.splice=0.5",
    "--config.train.steps=20",
]  # fmt: skip


SLOW_BUILDER = """
import time, hmp_jax
from hmp_jax.data.synthetic import generate_synthetic_data

class Slow(hmp_jax.MotionBuilder):
    def read(self):
        time.sleep(33)  # the first collective times out after 30 s
        return generate_synthetic_data()
"""


def start_two_hosts(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
    cluster = {
        "JAX_COORDINATOR_ADDRESS": address,
        "JAX_COORDINATOR_BIND_ADDRESS": address,
        "JAX_NUM_PROCESSES": "2",
    }
    return [
        start_main(*arguments, environment=cluster | {"JAX_PROCESS_ID": index}) for index in "01"
    ]


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.002)


def assert_same_run(actual_run, expected_run):
    def read_losses(run):
        return [(row["step"], row["loss"]) for row in read_log(run)]

    states = (read_latest_checkpoint(run).state for run in (actual_run, expected_run))
    jax.tree.map(np.testing.assert_array_equal, *states)
    assert read_losses(actual_run) == read_losses(expected_run)
    assert read_results(actual_run)["mpjpe"] == read_results(expected_run)["mpjpe"]


@pytest.fixture(scope="module")
def reference_run(tmp_path_factory):
    """An uninterrupted run, and its duration in seconds, including the dataset build."""
    directory = tmp_path_factory.mktemp("reference")
    for name in ("cold", "warm"):
        start_time = time.monotonic()
        environment = {"TFDS_DATA_DIR": str(directory / f"tfds_{name}")}
        wait_for_process(
            start_main(*LONG_RUN_FLAGS, f"--workdir={directory / name}", environment=environment)
        )
    return directory / name, time.monotonic() - start_time


def test_run_resumed_after_sigkill_is_bit_identical(reference_run, tmp_path):
    """KILL_POINTS sets the number of kill times, which range from start-up to the report."""
    expected_run, seconds = reference_run
    kill_count = int(os.environ.get("KILL_POINTS", "2"))
    for index in range(kill_count):
        directory = tmp_path / str(index)
        arguments = [*LONG_RUN_FLAGS, f"--workdir={directory / 'run'}"]
        environment = {"TFDS_DATA_DIR": str(directory / "tfds")}
        process = start_main(*arguments, environment=environment)
        time.sleep(seconds * (index + random.Random(index).random()) / kill_count)
        process.kill()
        process.communicate()
        paths = [*directory.glob("*/*"), *directory.glob("*/check*/*")]
        print(index, *sorted(path.name for path in paths))
        wait_for_process(start_main(*arguments, environment=environment))
        assert_same_run(directory / "run", expected_run)


def test_run_resumes_after_signals_and_after_sigkill_during_a_save(reference_run, tmp_path):
    run = tmp_path / "interrupted"

    def get_saved_step():
        names = [path.name for path in run.glob("checkpoints/*")]
        return max((int(name) for name in names if name.isdigit()), default=0)

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        process = start_main(*LONG_RUN_FLAGS, f"--workdir={run}")
        wait_until(lambda step=get_saved_step(): get_saved_step() > step, process)  # noqa: B008
        process.send_signal(signal_number)
        output = process.communicate()[0]
        assert process.returncode == 128 + signal_number
        assert f"Saved at step {get_saved_step()}" in output

    process = start_main(*LONG_RUN_FLAGS, f"--workdir={run}")
    previous_step = get_saved_step()
    wait_until(
        lambda: get_saved_step() > previous_step and any(run.glob("checkpoints/*tmp*")), process
    )
    process.kill()  # in the middle of writing a checkpoint
    process.communicate()
    wait_for_process(start_main(*LONG_RUN_FLAGS, f"--workdir={run}"))
    assert_same_run(run, reference_run[0])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("steps=40", "Cannot save step 40"),
        ("steps=999 log_every=1 checkpoint_every=999", "Cannot write"),
    ],
)
def test_write_failure_reports_the_cause_and_preserves_the_last_checkpoint(
    tiny_run, tmp_path, flags, message
):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    shutil.rmtree(run / "checkpoints/40")
    # A file size limit makes writes fail as a full disk does, and needs no privileges.
    process = start_main(
        *TINY_FLAGS,
        *(f"--config.train.{flag}" for flag in flags.split()),
        f"--workdir={run}",
        environment=ONE_DEVICE
        | {"JAX_ENABLE_COMPILATION_CACHE": "false", "PYTHONDONTWRITEBYTECODE": "1"},
        prefix=["sh", "-c", 'ulimit -f 40; exec "$@"', "sh"],
    )
    output = process.communicate(timeout=200)[0]
    assert process.returncode == 2 and "Traceback" not in output
    assert message in output and "too large" in output
    assert read_latest_checkpoint(run).step == 30


def test_results_are_equal_on_one_device_four_devices_and_two_hosts(tmp_path):
    def start_run(name, **environment):
        return start_main(
            *BATCH_NORM_FLAGS, f"--workdir={tmp_path / name}", environment=environment
        )

    wait_for_process(start_run("one", **ONE_DEVICE))
    wait_for_process(start_run("four", JAX_NUM_CPU_DEVICES="4"))
    # Two hosts resume from the first checkpoint of the run on four devices.
    shutil.copytree(tmp_path / "four", tmp_path / "hosts")
    shutil.rmtree(tmp_path / "hosts/checkpoints/20")
    (tmp_path / "hosts/report.html").unlink()
    hosts = start_two_hosts(*BATCH_NORM_FLAGS, f"--workdir={tmp_path}/hosts")
    secondary_output = wait_for_process(hosts[1])
    assert (tmp_path / "hosts/report.html").exists()  # the secondary process waited for scoring
    primary_output = wait_for_process(hosts[0])
    assert "Resuming from step 10" in primary_output
    assert "average" in primary_output and "average" not in secondary_output

    def read_metrics(name):
        losses = [row["loss"] for row in read_log(tmp_path / name)]
        return [*losses, *read_results(tmp_path / name)["mpjpe"]["average"]]

    np.testing.assert_allclose(read_metrics("four"), read_metrics("one"), 1e-4)
    np.testing.assert_allclose(read_metrics("hosts"), read_metrics("one"), 1e-4)


def test_source_and_workdir_may_be_in_a_bucket(tmp_path):
    pytest.importorskip("gcsfs")
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rn", "true"]).returncode:
        pytest.skip("the mock Cloud Storage server needs a network namespace")
    (tmp_path / "clips").mkdir()
    for seed in range(3):
        (tmp_path / f"clips/{seed}.bvh").write_text(make_humanoid_bvh(seed=seed))
    main_command = f"{sys.executable} {ROOT}/main.py"
    train_command = (
        f"{main_command} {' '.join(TINY_FLAGS)} --config=joint_attention:clips "
        "--workdir=gs://bucket/run --config.data.source=gs://bucket/clips"
    )
    # Simulates a kill while the checkpoint is saved.
    delete_commit_marker = (
        "epath.Path('gs://bucket/run/checkpoints/20/commit_success.txt').unlink()"
    )
    script = f"""
        export TFDS_DATA_DIR=gs://bucket/tfds
        {train_command} --config.train.steps=20
        {sys.executable} -c "from etils import epath; {delete_commit_marker}"
        {train_command} --config.train.steps=20
        {main_command} predict gs://bucket/clips/0.bvh --workdir=gs://bucket/run \
            --output=gs://bucket/a.bvh
    """
    command = ["unshare", "-rn", sys.executable, ROOT / "tests/bucket.py", tmp_path, script]
    completed = subprocess.run(command, capture_output=True, text=True, timeout=400)
    assert completed.returncode == 0, completed.stderr
    assert "Resuming from step 10" in completed.stderr
    assert "damaged" not in completed.stderr and "corrupt" not in completed.stderr
    first_scores, resumed_scores = (
        line for line in completed.stdout.splitlines() if line.startswith("average")
    )
    assert first_scores == resumed_scores
    expected_objects = {
        f"run/{name}" for name in ("run.json", "results.json", "weights.npz", "report.html")
    } | {"a.bvh"}
    assert expected_objects <= set(completed.stdout.splitlines())


def test_hosts_wait_for_a_dataset_build_that_exceeds_the_collective_timeout(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_BUILDER)
    flags = (
        f"--plugin={tmp_path}/slow.py",
        "--config=zero_velocity:slow",
        f"--workdir={tmp_path}/run",
    )
    primary_output, secondary_output = map(wait_for_process, start_two_hosts(*flags))
    assert "average" in primary_output and "average" not in secondary_output
