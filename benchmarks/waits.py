"""The wall time of each command, start-up included, on generated data of Human3.6M's size.

python -m benchmarks.waits [--scale=10] [--bvh=FILE]
"""

import argparse
import io
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import hmp_jax
from hmp_jax.config import discovery
from hmp_jax.formats.bvh import format_bvh

MAIN_SCRIPT = str(Path(__file__).parent.parent / "main.py")
ROW_COUNT = 2524  # per file; 210 of them make Human3.6M's 530,000


def write_h36m(root: Path, row_count: int) -> None:
    """Writes files in the dataset's layout. Only first rows differ, since formatting is slow."""
    rng = np.random.default_rng(0)
    text = io.BytesIO()
    np.savetxt(text, rng.normal(0, 0.01, (row_count - 1, 99)).cumsum(0), "%.7f", ",")
    for name in sys.modules[discovery.get_builder_class("h36m").__module__].EXPECTED:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        first_row = ",".join(f"{value:.7f}" for value in rng.normal(0, 0.01, 99))
        (root / name).write_bytes(f"{first_row}\n".encode() + text.getvalue())


def time_command(label: str, *arguments: object, stop_marker: bytes = b"") -> None:
    """Prints the time and peak memory of Python until it exits or logs `stop_marker`."""
    start_time = time.perf_counter()
    stderr = b""
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    assert process.stderr
    while not (stop_marker and stop_marker in stderr) and (
        chunk := os.read(process.stderr.fileno(), 4096)
    ):
        stderr += chunk
    if stop_marker:
        process.kill()
    _, status, usage = os.wait4(process.pid, 0)
    if status and not (stop_marker and stop_marker in stderr):
        raise SystemExit(stderr.decode())
    print(
        f"| {label} | {time.perf_counter() - start_time:.2f} s | {usage.ru_maxrss / 1024:.0f} MB |"
    )


def time_clip_commands(bvh: Path, directory: Path) -> None:
    for cache in ("cold", "warm"):
        time_command(
            f"`predict` to BVH, {cache} cache",
            MAIN_SCRIPT,
            "predict",
            bvh,
            f"--output={directory}/a.bvh",
        )
    copies = [shutil.copy(bvh, directory / f"copy_{number}.bvh") for number in range(200)]
    time_command(
        "`predict` of 200 such clips",
        MAIN_SCRIPT,
        "predict",
        *copies,
        f"--output={directory}/many/",
    )
    for extension in ("png", "gif", "html"):
        time_command(
            f"`render` of a clip as {extension}",
            MAIN_SCRIPT,
            "render",
            bvh,
            f"--output={directory}/a.{extension}",
        )
    clip = hmp_jax.read_clip(bvh)
    assert clip.animation
    values = np.resize(
        clip.animation.values, (round(600 * clip.fps), clip.animation.values.shape[1])
    )
    (directory / "long.bvh").write_text(format_bvh(clip.animation, values), "utf-8")
    label = f"`read_clip` of ten minutes: {len(clip.joint_names)} joints at {clip.fps:g} Hz"
    time_command(label, "-c", f"import hmp_jax; hmp_jax.read_clip({str(directory / 'long.bvh')!r})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--scale", type=float, default=1.0, help="the data's size relative to Human3.6M"
    )
    parser.add_argument("--model", default="joint_attention")
    parser.add_argument("--bvh", type=Path, help="a recording to predict, render and read")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        os.environ |= {"TFDS_DATA_DIR": f"{directory}/tfds", "XDG_CACHE_HOME": f"{directory}/cache"}
        write_h36m(Path(directory, "h36m"), round(ROW_COUNT * options.scale))
        config_flags = [f"--config={options.model}:h36m", f"--config.data.source={directory}/h36m"]
        workdir_flag = f"--workdir={directory}/run"
        time_command("`--help`", MAIN_SCRIPT, "--help")
        time_command("`import hmp_jax`", "-c", "import hmp_jax")
        time_command("`prepare`", MAIN_SCRIPT, "prepare", *config_flags)
        time_command("`prepare`, already built", MAIN_SCRIPT, "prepare", *config_flags)
        for cache in ("cold", "warm"):
            time_command(
                f"`train` until its first step, {cache} cache",
                MAIN_SCRIPT,
                *config_flags,
                f"{workdir_flag}_{cache}",
                stop_marker=b"step/s",
            )
        baseline_flags = ["--config=zero_velocity:h36m", config_flags[1], workdir_flag]
        time_command(
            "`train` of `zero_velocity`: scoring, calibration, report", MAIN_SCRIPT, *baseline_flags
        )
        time_command("`evaluate` of it", MAIN_SCRIPT, "evaluate", workdir_flag)
        time_command("`compare`", MAIN_SCRIPT, "compare", f"{directory}/run")
        time_command(
            "`render` of a strip",
            MAIN_SCRIPT,
            "render",
            workdir_flag,
            f"--output={directory}/strip.png",
        )
        time_command("`hmp_jax.load()`", "-c", "import hmp_jax; hmp_jax.load()")
        if options.bvh:
            time_clip_commands(options.bvh, Path(directory))


if __name__ == "__main__":
    main()
