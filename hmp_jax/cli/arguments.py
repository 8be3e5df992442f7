"""Argument parsing. This module imports no slow dependency, so that `--help` is fast."""

import argparse
import difflib
from collections.abc import Collection, Sequence
from typing import NoReturn

from hmp_jax import __version__
from hmp_jax._internal.errors import UserError, require, require_choice

_DEFAULT_SUBCOMMAND = "train"
_SUBCOMMANDS_WITH_ANY_OVERRIDE = ("train", "prepare", "reproduce", "windows", "score")
_SUBCOMMANDS_WITH_OVERRIDES = (*_SUBCOMMANDS_WITH_ANY_OVERRIDE, "evaluate", "render", "verify")
_OVERRIDES_HELP = (
    "Override any config key with --config.KEY=VALUE, as in --config.train.steps=500, "
    "--config.seed=1 or --config.data.source=DIRECTORY."
)
_MIN_FLAG_SIMILARITY = 0.75  # difflib ratio; a lower value suggests unrelated flags


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message}. See `{self.prog} --help`.")


def _parse_time(text: str) -> float:
    """Parses the value of `--at`: a time in seconds, or `end`, which gives infinity."""
    try:
        return float("inf" if text.lower() == "end" else text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected seconds or `end`, got {text!r}") from None


def _add_clip_flags(subparser: argparse.ArgumentParser) -> None:
    subparser.add_argument("--fps", type=float, help="the frame rate, if the file declares none")
    subparser.add_argument(
        "--layout",
        help="the order of unnamed joints: h36m17, coco17, smpl, smplh, smplx, mediapipe, "
        "body25, kinect_v2 or azure_kinect",
    )
    subparser.add_argument(
        "--body-model",
        metavar="MODEL.npz",
        help="the body model for SMPL parameters (default: a generic adult skeleton)",
    )
    subparser.add_argument("--person", help="select one person in the file, by name prefix")
    subparser.add_argument(
        "--seconds", type=float, help="the forecast's duration (default: the model's horizon)"
    )
    subparser.add_argument(
        "--at", type=_parse_time, help="the forecast's start time: seconds, or `end`"
    )
    subparser.add_argument(
        "--up", help="the up axis, such as z, --up=-y or 0,0.9,0.4 (default: estimated)"
    )
    subparser.add_argument(
        "--match",
        action="append",
        default=[],
        metavar="PART=JOINT",
        help="override a joint match, as in left_knee=Shin.L",
    )


def _build_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Returns the main parser, and the parser of each subcommand by name."""
    parser = _Parser(
        prog="hmp-jax",
        description="3D human motion forecasting. The default subcommand is train.",
        epilog=_OVERRIDES_HELP,
    )
    parser.add_argument("--version", action="version", version=__version__)
    subparsers = parser.add_subparsers(dest="subcommand", metavar="SUBCOMMAND")

    def add_subcommand(name: str, description: str) -> argparse.ArgumentParser:
        epilog = _OVERRIDES_HELP if name in _SUBCOMMANDS_WITH_ANY_OVERRIDE else None
        subparser = subparsers.add_parser(
            name, help=description, description=description, epilog=epilog, allow_abbrev=False
        )
        subparser.add_argument(
            "--plugin",
            action="append",
            default=[],
            metavar="FILE.py",
            help="import a file of custom models, losses, methods or datasets; may be repeated",
        )
        return subparser

    config_help = "MODEL:DATASET or configs/MODEL.py:DATASET (default: joint_attention:synthetic)"
    errors_help = "also write each window's error at each frame to this NPZ file"
    weights_help = "a run directory or weights file (default: the bundled weights)"
    clip_help = "a BVH, TRC, C3D, CSV, TSV, NPY, NPZ, JSON or JSONL file"

    train = add_subcommand("train", "train a model, or resume its run, and evaluate it")
    train.add_argument("--config", help=f"{config_help}; resuming needs only --workdir")
    train.add_argument("--workdir", help="the run directory (default: runs/MODEL_DATASET)")

    evaluate = add_subcommand(
        "evaluate", "score a run's checkpoint; --config.eval.KEY=VALUE changes the protocol"
    )
    evaluate.add_argument(
        "--workdir", required=True, help="a run directory, a weights file or `bundled`"
    )
    evaluate.add_argument(
        "--output",
        help="a JSON file (default: the run's results.json or, with overrides, "
        "results_KEY=VALUE.json)",
    )
    evaluate.add_argument("--errors", help=errors_help)

    windows = add_subcommand("windows", "write a protocol's input windows, for another framework")
    windows.add_argument("--config", required=True, help="MODEL:DATASET; defines the protocol")
    windows.add_argument("--output", required=True, help="an NPZ file")

    score = add_subcommand("score", "score another framework's forecasts of those windows")
    score.add_argument("forecasts", metavar="FILE.npz", help="with the forecasts as `future`")
    score.add_argument("--config", required=True, help="the same value as for `windows`")
    score.add_argument("--workdir", required=True, help="the directory for results.json")
    score.add_argument("--overwrite", action="store_true", help="replace an existing results.json")
    score.add_argument("--errors", help=errors_help)

    prepare = add_subcommand("prepare", "build a TFDS dataset")
    prepare.add_argument("--config", default="joint_attention", help=config_help)

    verify = add_subcommand(
        "verify", "check a copy of Human3.6M or CMU against known zero-velocity errors"
    )
    verify.add_argument(
        "--config", required=True, help="MODEL:h36m or MODEL:cmu; the model is ignored"
    )

    compare = add_subcommand("compare", "print a table of runs, seeds and published results")
    compare.add_argument("runs", nargs="+", metavar="DIR", help="run directories or results files")
    compare.add_argument("--format", default="markdown", help="markdown, latex or csv")
    compare.add_argument(
        "--metric", help="mpjpe, mpjpe_modelled, mpjpe_running_mean, bone_drift or diverse"
    )
    compare.add_argument("--per-action", action="store_true", help="print rows for each action")
    compare.add_argument(
        "--no-published", dest="published", action="store_false", help="omit published results"
    )
    compare.add_argument(
        "--no-intervals", dest="intervals", action="store_false", help="omit 95%% intervals"
    )

    reproduce = add_subcommand(
        "reproduce", "run one of the papers' experiments, and print its table"
    )
    reproduce.add_argument("name", nargs="?", metavar="NAME", help="omit to list the experiments")
    reproduce.add_argument("--dataset", default="cmu", help="default: cmu")
    reproduce.add_argument(
        "--workdir", default="runs/reproduce", help="the parent directory of the runs"
    )
    reproduce.add_argument("--overwrite", action="store_true", help="replace the experiment's plot")
    reproduce.add_argument("--seeds", type=int, default=3, help="runs per variant (default: 3)")
    reproduce.add_argument(
        "--variant-seeds",
        type=int,
        help="runs per variant other than a baseline (default: --seeds)",
    )
    reproduce.add_argument(
        "--results", help="a directory that caches each run's results; cached runs are not trained"
    )
    reproduce.add_argument(
        "--budget", type=int, help="training windows per run (default: the config's length)"
    )
    reproduce.add_argument(
        "--host", help="the backbone model for TD2IP's experiments (default: the paper's)"
    )
    reproduce.add_argument("--format", default="markdown", help="markdown, latex or csv")

    predict = add_subcommand("predict", "forecast the motion that follows a clip")
    predict.add_argument("clips", nargs="+", metavar="CLIP", help=clip_help)
    predict.add_argument(
        "--output", help="a file in one of those formats, or a directory for one file per clip"
    )
    predict.add_argument(
        "--overwrite",
        action="store_true",
        help="replace existing files in an output directory, and existing numbered samples",
    )
    predict.add_argument("--samples", type=int, help="write this many samples, to numbered files")
    predict.add_argument("--seed", type=int, default=0, help="the sampling seed (default: 0)")
    predict.add_argument("--workdir", help=weights_help)
    predict.add_argument(
        "--append", action="store_true", help="write the clip and then its forecast"
    )
    predict.add_argument(
        "--probability", type=float, default=0.9, help="the coverage of the radii in an NPZ output"
    )
    predict.add_argument("--show-match", action="store_true", help="print the joint match")
    _add_clip_flags(predict)

    check = add_subcommand("check", "report how a clip is interpreted, and test the model on it")
    check.add_argument("clip", metavar="CLIP", help=clip_help)
    check.add_argument("--output", help="also write the findings to this JSON file")
    check.add_argument("--workdir", help=weights_help)
    check.add_argument(
        "--probability", type=float, default=0.9, help="the coverage of the radii to test"
    )
    _add_clip_flags(check)

    render = add_subcommand("render", "draw a forecast, or a chart of runs")
    render.add_argument("clip", nargs="?", metavar="CLIP", help="omit to draw a run's test data")
    render.add_argument("--output", required=True, help="a PNG, PDF, SVG, GIF, MP4 or HTML file")
    render.add_argument(
        "--workdir",
        action="extend",
        nargs=1,
        default=[],
        help="a run directory; repeat it to compare runs",
    )
    render.add_argument(
        "--figure",
        default="strip",
        help="strip, horizon, curves, time, sigma, graphs, trajectory or features",
    )
    render.add_argument("--action", help="default: walking for poses, the average for charts")
    render.add_argument("--window", default="median", help="best, median, worst or an index")
    render.add_argument("--joint", help="the joint whose trajectory to draw")
    _add_clip_flags(render)

    export = add_subcommand("export", "write a model file that runs without this package")
    export.add_argument("--workdir", help=weights_help)
    export.add_argument("--output", required=True, help="FILE.jax for jax.export, or FILE.onnx")
    return parser, dict(subparsers.choices)


def _extract_overrides(arguments: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Returns the other arguments, and the value of each `--config.KEY[=| ]VALUE` by key."""
    other_arguments = []
    overrides = {}
    iterator = iter(arguments)
    for argument in iterator:
        if not argument.startswith("--config."):
            other_arguments.append(argument)
            continue
        key, separator, value = argument.removeprefix("--config.").partition("=")
        if not separator:
            value = next(iterator, "--")
            require(not value.startswith("--"), f"{argument} needs a value, as in {argument}=True.")
        overrides[key] = value
    return other_arguments, overrides


def _move_subcommand_first(arguments: list[str], subcommands: Collection[str]) -> list[str]:
    """Moves a subcommand that follows a `--flag=value` to index 0, or inserts the default one."""
    if arguments:
        is_global_flag = arguments[0] in ("-h", "--help", "--version")
        if is_global_flag or not arguments[0].startswith("-"):
            return arguments
    for index in range(1, len(arguments)):
        if arguments[index] in subcommands and "=" in arguments[index - 1]:
            return [arguments[index], *arguments[:index], *arguments[index + 1 :]]
    return [_DEFAULT_SUBCOMMAND, *arguments]


def _format_flag_hint(argument: str, subcommand: str, subparser: argparse.ArgumentParser) -> str:
    flags = subparser._option_string_actions
    matches = difflib.get_close_matches(argument.partition("=")[0], flags, 1, _MIN_FLAG_SIMILARITY)
    if matches:
        return f"Did you mean {matches[0]}?"
    return _OVERRIDES_HELP if subcommand == "train" else f"See `hmp-jax {subcommand} --help`."


def parse_arguments(arguments: Sequence[str]) -> argparse.Namespace:
    """Parses the subcommand and its flags. Each `--config.KEY=VALUE` goes into `overrides`."""
    parser, subparsers = _build_parsers()
    arguments, overrides = _extract_overrides(arguments)
    arguments = _move_subcommand_first(arguments, subparsers)
    if not arguments[0].startswith("-"):
        require_choice("subcommand", arguments[0], subparsers)
    options, unknown_arguments = parser.parse_known_args(arguments)
    subcommand = options.subcommand
    if unknown_arguments:
        hint = _format_flag_hint(unknown_arguments[0], subcommand, subparsers[subcommand])
        raise UserError(f"`{subcommand}` does not take {unknown_arguments[0]}. {hint}")
    require(
        not overrides or subcommand in _SUBCOMMANDS_WITH_OVERRIDES,
        f"`{subcommand}` takes no config keys, got {', '.join(overrides)}.",
    )
    options.overrides = overrides
    return options
