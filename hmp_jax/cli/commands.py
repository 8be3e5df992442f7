"""One handler per subcommand. Imports are local, because they dominate the start-up time."""

import json
import os
from argparse import Namespace
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import hmp_jax
from hmp_jax._internal.errors import require
from hmp_jax._internal.storage import (
    REPORT_FILE,
    RESULTS_FILE,
    RUN_FILE,
    require_absent,
    require_safe_output,
    to_absolute_path,
    write_output,
)

if TYPE_CHECKING:
    from hmp_jax import Clip

SUBCOMMANDS_WITHOUT_JAX = ("compare",)
_MIN_SHIPPED_BATCH_SIZE = 16  # the smallest train.batch_size in `configs/`


def _initialize_devices(batch_size: int) -> None:
    from hmp_jax._internal import devices

    devices.initialize_distributed()
    devices.configure_cpu_devices(batch_size)


def _print_results(results: dict[str, Any]) -> None:
    from hmp_jax.reporting.tables import format_results

    print(*format_results(results), sep="\n\n")


def run_train(options: Namespace) -> None:
    from hmp_jax.config.loading import DEFAULT_MODEL, apply_overrides
    from hmp_jax.runs.run_directory import read_run

    if (
        not options.config
        and options.workdir
        and (to_absolute_path(options.workdir) / RUN_FILE).exists()
    ):
        config = apply_overrides(read_run(options.workdir)["config"], options.overrides)
    else:
        config = hmp_jax.get_config(options.config or DEFAULT_MODEL, options.overrides)
    _initialize_devices(config.train.batch_size)
    workdir = options.workdir or f"runs/{config.name}_{config.data.name}"
    if results := hmp_jax.train_and_evaluate(config, workdir):
        _print_results(results)
        print(f"\nReport: {to_absolute_path(workdir) / REPORT_FILE}")


def run_evaluate(options: Namespace) -> None:
    from hmp_jax.workflows.evaluation import evaluate_to_file

    results, results_path = evaluate_to_file(
        options.workdir, options.output, options.overrides, None, options.errors
    )
    _print_results(results)
    if results_path:
        print(f"\nWrote {results_path}")


def run_windows(options: Namespace) -> None:
    from hmp_jax.workflows.scoring import write_windows

    config = hmp_jax.get_config(options.config, options.overrides)
    shape = write_windows(config, options.output)
    print(
        f"Wrote {options.output}, with `past` of shape {shape}. For `score`, save the next "
        f"{config.data.future} frames of each window, in the same unit, as `future`."
    )


def run_score(options: Namespace) -> None:
    results_path = to_absolute_path(options.workdir) / RESULTS_FILE
    require_safe_output(results_path, options.forecasts)
    if not options.overwrite:
        require_absent([results_path])
    config = hmp_jax.get_config(options.config, options.overrides)
    _print_results(hmp_jax.score(options.forecasts, config, options.workdir, errors=options.errors))
    print(f"\nWrote {results_path}")


def run_prepare(options: Namespace) -> None:
    data = hmp_jax.load_data(hmp_jax.get_config(options.config, options.overrides))
    description = data.description
    print(
        f"{description.name}: {len(description.skeleton)} joints at {description.fps:g} Hz.",
        description.note,
    )
    for split, recordings in data.splits.items():
        frame_count = sum(len(recording.positions) for recording in recordings)
        print(f"  {split}: {len(recordings)} recordings, {frame_count:,} frames")
    if description.missing:
        print(f"Partial. Missing: {', '.join(description.missing)}")


def run_verify(options: Namespace) -> None:
    from hmp_jax.evaluation.verification import verify_dataset_copy

    config = hmp_jax.get_config(options.config, options.overrides)
    print(verify_dataset_copy(hmp_jax.load_data(config, ["test"])))


def run_compare(options: Namespace) -> None:
    table = hmp_jax.compare(
        options.runs,
        options.format,
        options.metric,
        options.per_action,
        options.published,
        options.intervals,
    )
    print(table)


def run_reproduce(options: Namespace) -> None:
    from hmp_jax.workflows.experiments import list_experiments

    experiments = list_experiments()
    if not options.name:
        for name, experiment in experiments.items():
            print(f"{name:16}{experiment.description}")
        return
    from hmp_jax.workflows.reproduction import get_plot_path, reproduce_experiment

    if not options.overwrite and options.name in experiments:
        dataset = experiments[options.name].dataset or options.dataset
        require_absent([get_plot_path(options.workdir, options.name, dataset)])
    _initialize_devices(_MIN_SHIPPED_BATCH_SIZE)
    table = reproduce_experiment(
        options.name,
        dataset=options.dataset,
        workdir=options.workdir,
        seed_count=options.seeds,
        variant_seed_count=options.variant_seeds,
        window_budget=options.budget,
        backbone=options.host,
        table_format=options.format,
        overrides=options.overrides,
        cache_directory=options.results,
    )
    print(table)


def run_predict(options: Namespace) -> None:
    from hmp_jax.cli.predict import predict_clips

    predict_clips(options)


def run_check(options: Namespace) -> None:
    from hmp_jax.cli import clip_flags
    from hmp_jax.workflows.diagnostics import Findings, check_clip, format_findings

    if options.output:
        require(
            options.output.lower().endswith(".json"),
            f"--output must be a .json file, got {options.output}.",
        )
        require_safe_output(options.output, options.clip, options.workdir)
    forecaster = hmp_jax.load(options.workdir)
    forecast_options = clip_flags.parse_forecast_options(options)

    def check_person(clip: "Clip") -> Findings:
        findings = check_clip(forecaster, clip, probability=options.probability, **forecast_options)
        print(format_findings(findings), end="\n\n")
        return findings

    clips = clip_flags.read_observed_clips(options.clip, options, forecaster)
    findings_by_person = clip_flags.map_people(check_person, clips)
    print("To fine-tune, put two or more such recordings in a directory, and run:")
    print(f"  {clip_flags.format_fine_tuning_command(options, forecaster)}")
    if options.output:
        content = json.dumps({"people": list(findings_by_person.values())}, indent=2)
        write_output(options.output, content + "\n")
        print(f"Wrote {options.output}")


def _render_clip(options: Namespace) -> None:
    from hmp_jax.cli import clip_flags
    from hmp_jax.reporting.scenes import clip_scene
    from hmp_jax.workflows import rendering

    sources = rendering.label_runs(options.workdir) or {"forecast": "bundled"}
    forecasters = {label: hmp_jax.load(source) for label, source in sources.items()}
    clips = clip_flags.read_selected_people(options.clip, options, next(iter(forecasters.values())))
    require(
        len(clips) == 1,
        f"{options.clip} contains {len(clips)} people. Select one with --person: "
        f"{', '.join(clips)}.",
    )
    (clip,) = clips.values()
    forecast_options = clip_flags.parse_forecast_options(options)
    title = os.path.basename(options.clip)
    scene = clip_scene(forecasters, clip, title, options.at, **forecast_options)
    rendering.save_scene(scene, options.output, options.figure, options.joint)
    hint = " --at=end draws the forecast of `predict`." if options.at is None else ""
    print(f"Drew {scene.title}.{hint}")


def run_render(options: Namespace) -> None:
    from hmp_jax.workflows import rendering

    require(options.clip or options.workdir, "`render` needs a CLIP or a --workdir.")
    unsupported_keys = [key for key in options.overrides if key != "data.source"]
    require(
        not unsupported_keys,
        f"`render` takes only --config.data.source, got {', '.join(unsupported_keys)}.",
    )
    require(
        not (options.clip and to_absolute_path(options.clip).is_dir()),
        f"CLIP={options.clip} is a directory. Pass each run with a separate --workdir.",
    )
    rendering.resolve_output_format(options.output, options.figure)
    require_safe_output(options.output, options.clip, options.body_model, *options.workdir)
    if options.clip:
        _render_clip(options)
    else:
        rendering.render_runs(
            options.workdir,
            options.output,
            options.figure,
            options.action,
            options.window,
            options.joint,
            options.overrides.get("data.source"),
        )
    print(f"Wrote {options.output}")


def run_export(options: Namespace) -> None:
    from hmp_jax.forecasting.exporting import get_export_format

    require_safe_output(options.output, options.workdir)
    export_format = get_export_format(options.output)
    forecaster = hmp_jax.load(options.workdir)
    hmp_jax.export(forecaster, options.output)
    joint_count = len(forecaster.joint_names)
    description = forecaster.description
    print(
        f"Wrote {options.output} in {export_format} format: "
        f"float32 (batch, {forecaster.past}, {joint_count}, 3) -> "
        f"(batch, {forecaster.future}, {joint_count}, 3) at {forecaster.fps:g} Hz.\n"
        f"Unit: {description.unit_mm:g} mm. Up: {'XYZ'[description.skeleton.up]}. "
        f"{description.note}\n"
        f"Joints: {', '.join(forecaster.joint_names)}"
    )


HANDLERS: dict[str, Callable[[Namespace], None]] = {
    "train": run_train,
    "evaluate": run_evaluate,
    "windows": run_windows,
    "score": run_score,
    "prepare": run_prepare,
    "verify": run_verify,
    "compare": run_compare,
    "reproduce": run_reproduce,
    "predict": run_predict,
    "check": run_check,
    "render": run_render,
    "export": run_export,
}
