"""`check`: how a clip is interpreted, and the model's error on it."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from hmp_jax.evaluation.clip_scores import MODEL_LABEL, score_clip
from hmp_jax.forecasting.forecaster import Forecaster
from hmp_jax.motion.clip import Clip
from hmp_jax.motion.resampling import estimate_noise_std
from hmp_jax.retargeting.humanoid import LEG_MM, Retargeting
from hmp_jax.retargeting.layout_detection import (
    estimate_clip_transform,
    find_missing_joints,
    mark_clip_gaps,
)
from hmp_jax.retargeting.limb_inference import LimbInference
from hmp_jax.retargeting.matching import (
    LIMB_NAMES,
    SIDES,
    list_incomplete_limbs,
    list_missing_parts,
    select_body,
    shorten_joint_name,
)
from hmp_jax.retargeting.units import UNITS_MM, resolve_unit_mm
from hmp_jax.retargeting.up_axis import format_up, parse_up

Findings = dict[str, Any]
_MIN_SUFFICIENT_GAIN = 0.2  # relative error reduction; below it, fine-tuning is suggested
_MIN_MOTION_MM = 15.0  # zero-velocity error; below it, a comparison mostly measures noise
_MIN_COVERAGE_RATIO = 0.9  # observed over nominal coverage; below it, radii count as too narrow
_MIN_BASELINE_MM = 0.05  # keeps the ratio to an exact baseline finite


def check_clip(
    forecaster: Forecaster,
    clip: Clip,
    *,
    seconds: float | None = None,
    probability: float = 0.9,
    match: Mapping[str, str] | None = None,
    up: str | None = None,
) -> Findings:
    """Returns the findings, with lengths in mm and without the file's or subject's name."""
    point_count = len(clip.joint_names)
    frame_count = len(clip.positions)
    clip = forecaster.resolve_clip(clip, match)
    unit_mm = forecaster.description.unit_mm
    hip_indices = list(range(len(clip.joint_names)))
    body_findings: Findings = {}
    if forecaster.description.humanoid:
        inference = LimbInference(clip.skeleton, match, find_missing_joints(clip))
        named_parts = inference.named_parts
        parts = inference.find_parts(clip.positions)
        retargeting = Retargeting(clip.skeleton, select_body(parts))
        clip = dataclasses.replace(clip, positions=mark_clip_gaps(clip, retargeting))
        matrix = estimate_clip_transform(retargeting, clip.positions, parse_up(up))
        scale = float(np.linalg.norm(matrix[0]))
        unit_mm = resolve_unit_mm(clip.unit_mm, LEG_MM / scale)
        hip_indices = [
            index
            for side in SIDES
            for index in retargeting.match.get(f"{side}_hip", retargeting.required_joints)
        ]
        body_findings = {
            "leg_mm": LEG_MM / scale * unit_mm,
            "up": format_up(matrix[:, 1] / scale),
            "left_handed": bool(np.linalg.det(matrix) < 0),
            "missing": list_missing_parts(parts),
            "omitted_limbs": [
                f"{side} {LIMB_NAMES[trunk]}" for side, trunk in list_incomplete_limbs(parts)
            ],
            "inferred": [part for part in parts if parts[part] != named_parts.get(part)],
        }
    is_unit_rejected = bool(body_findings and clip.unit_mm and clip.unit_mm != unit_mm)
    options = {"probability": probability, "match": match, "up": up}
    horizon_seconds = 1.0 if seconds is None else seconds
    scores = score_clip(forecaster, clip, hip_indices, horizon_seconds, **options)
    errors_mm = {
        horizon_ms: {name: error * unit_mm for name, error in errors.items()}
        for horizon_ms, errors in scores.pop("errors").items()
    }
    return {
        "frames": frame_count,
        "points": point_count,
        "fps": clip.fps,
        "unit_mm": unit_mm,
        "unit_stated": bool(clip.unit_mm) and not is_unit_rejected,
        "rejected_unit_mm": clip.unit_mm if is_unit_rejected else None,
        **body_findings,
        "match": {
            part: " + ".join(name.rpartition(":")[2] for name in names.split(" + "))
            for part, names in forecaster.match(clip, match).items()
        },
        "unseen_share": float(np.isnan(clip.positions[..., 0]).mean()),
        "noise_mm": estimate_noise_std(clip.positions) * unit_mm,
        "errors_mm": errors_mm,
        "probability": probability,
        **scores,
    }


def format_findings(findings: Findings) -> str:
    from tabulate import tabulate

    duration = findings["frames"] / findings["fps"]
    summary = {
        "read": f"{findings['points']} points, {duration:.1f} s at {findings['fps']:.5g} Hz",
        "unit": _describe_unit(findings),
    }
    if "up" in findings:
        summary["up"] = findings["up"]
        if findings["left_handed"]:
            summary["up"] += ", in left-handed axes"
        summary |= _describe_match(findings)
    summary["gaps"] = f"{findings['unseen_share']:.1%} of positions are missing"
    summary["noise"] = f"about {findings['noise_mm']:.1f} mm per axis"
    rows = [
        {"error in mm": f"at {horizon_ms} ms", **errors, "windows": findings["windows"][horizon_ms]}
        for horizon_ms, errors in findings["errors_mm"].items()
    ]
    coverage = _describe_coverage(findings["inside_radii"], findings["probability"])
    return "\n\n".join(
        [
            "\n".join(f"{label:9}{text}" for label, text in summary.items()),
            tabulate(rows, "keys", floatfmt=".1f"),
            f"{coverage}\n{format_verdict(findings['errors_mm'])}",
        ]
    )


def _describe_match(findings: Findings) -> dict[str, str]:
    """Returns the rows on the match. `--match` accepts the first, whole or item by item."""
    items = [f"{part}={shorten_joint_name(names)}" for part, names in findings["match"].items()]
    rows = {"match": ", ".join(items)}
    if findings["inferred"]:
        rows["inferred"] = f"{', '.join(findings['inferred'])} (by geometry, not by name)"
    if missing_parts := findings["missing"]:
        limbs = ", ".join(findings["omitted_limbs"])
        rows["missing"] = (
            f"{', '.join(missing_parts)}, so the model runs without the {limbs}. "
            f"To add a part: --match {missing_parts[0]}=NAME"
        )
    return rows


def _describe_unit(findings: Findings) -> str:
    is_humanoid = "up" in findings
    if findings["unit_stated"]:
        origin = "stated"
    else:
        origin = "from the body" if is_humanoid else "the model's"
    text = f"{_format_unit(findings['unit_mm'])} ({origin})"
    if not is_humanoid:
        return text
    text += f", which makes legs of {findings['leg_mm']:.0f} mm"
    if rejected_unit_mm := findings["rejected_unit_mm"]:
        rejected_leg_mm = findings["leg_mm"] / findings["unit_mm"] * rejected_unit_mm
        text += (
            f". The file states {_format_unit(rejected_unit_mm)}, which cannot be right: "
            f"legs would be {rejected_leg_mm:.3g} mm"
        )
    return text


def _describe_coverage(coverage: float | None, probability: float) -> str:
    if coverage is None:
        return "This forecast has no radii."
    text = f"{coverage:.0%} of true positions fell inside the {probability:.0%} radii."
    if coverage < _MIN_COVERAGE_RATIO * probability:
        text += " They are too narrow here."
    return text


def format_verdict(errors_mm: Mapping[int, Mapping[str, float]]) -> str:
    """Compares the model with the best baseline at every horizon. The worst sets the advice.

    Args:
        errors_mm: for each horizon in ms, the mean error of the model and of each baseline.
    """
    if max(errors["frozen"] for errors in errors_mm.values()) < _MIN_MOTION_MM:
        return "The person hardly moves, so this clip says little about the model."
    lines = []
    gains = []
    for horizon_ms, errors in errors_mm.items():
        baseline_error = min(error for name, error in errors.items() if name != MODEL_LABEL)
        gain = 1 - errors[MODEL_LABEL] / max(baseline_error, _MIN_BASELINE_MM)
        comparison = f"{gain:.0%} lower" if gain > 0 else f"{-gain:.0%} higher"
        lines.append(
            f"At {horizon_ms} ms the model's error is {comparison} than the best baseline's."
        )
        gains.append(gain)
    if min(gains) <= 0:
        lines.append("Fine-tune the model.")
    elif min(gains) < _MIN_SUFFICIENT_GAIN:
        lines.append("Fine-tuning may help.")
    return "\n".join(lines)


def _format_unit(unit_mm: float) -> str:
    return next((name for name, mm in UNITS_MM.items() if mm == unit_mm), f"{unit_mm:.3g} mm")
