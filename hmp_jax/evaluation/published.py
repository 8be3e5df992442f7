"""Looks up the published results that are comparable with a protocol."""

import csv
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from statistics import fmean
from typing import Any

_PUBLISHED_FUTURE_FRAMES = {"h36m": 25, "cmu": 25, "3dpw": 30, "h36m_positions": 100}
# Tags, with their explanations, for rows whose protocol deviates from the one implemented here.
_CAVEATS = {
    "skips 40 frames": "its 3DPW test windows leave out each sequence's first 40 frames",
    "other windows": "it scores other test windows",
    "protocol unstated": "the paper does not say which windows or input length it used",
    "long term from 25 frames": "its 560 and 1000 ms come from a second model with 25 frames in",
}
_DLOW_PROTOCOL = {
    "dataset": "h36m_positions",
    "past": 25,
    "windows": "dlow",
    "samples": 50,
    "partial": False,
}


def _format_source(row: Mapping[str, str]) -> str:
    """Returns the row's source, followed by the tags of its caveats."""
    conditions = (  # in the order of `_CAVEATS`
        row["method"] == "GGMotion" and row["dataset"] == "3dpw",
        row["method"] == "KSOF",
        row["source"] == "TD2IP paper",
        row["method"].startswith("EqMotion") and row["source"] == "TD2IP paper",
    )
    tags = [tag for tag, applies in zip(_CAVEATS, conditions, strict=True) if applies]
    return f"{row['source']} ({'; '.join(tags)})" if tags else row["source"]


def list_caveats(sources: Iterable[str]) -> list[str]:
    """Returns one sentence for each caveat tag in `sources`."""
    text = " ".join(sources)
    return [f"Marked {tag}: {explanation}." for tag, explanation in _CAVEATS.items() if tag in text]


def _matches(protocol: Mapping[str, Any], expected: Mapping[str, Any]) -> bool:
    return all(protocol[key] == value for key, value in expected.items())


def _is_published(protocol: Mapping[str, Any]) -> bool:
    """Returns whether papers report `protocol`, for some input length and window selection."""
    future = _PUBLISHED_FUTURE_FRAMES.get(protocol["dataset"])
    expected = {"split": "test", "holdout": 0, "noise": 0, "gaps": 0, "future": future}
    return _matches(protocol, expected)


def get_published_rows(
    protocol: Mapping[str, Any], action: str
) -> dict[tuple[str, str], Sequence[float | None]]:
    """Returns errors at the protocol's horizons by (method, source), for an action or "average".

    On partial data the average is recomputed over the complete actions, so a method that
    published only its overall average is omitted.
    """
    complete_actions = protocol["complete_actions"]
    is_subset = protocol["partial"] or protocol["unscored_actions"]
    actions = complete_actions if action == "average" and is_subset else [action]
    if not (_is_published(protocol) and actions and {*actions} <= {"average", *complete_actions}):
        return {}
    table: dict[tuple[str, str], dict[tuple[str, int], float]] = defaultdict(dict)
    protocol_key = protocol["dataset"], protocol["past"], protocol["windows"]
    with (resources.files("hmp_jax.evaluation") / "published.csv").open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if (row["dataset"], int(row["frames_in"]), row["windows"]) == protocol_key:
                cell = row["action"], int(row["horizon_ms"])
                table[row["method"], _format_source(row)][cell] = float(row["mpjpe_mm"])

    def average_actions(cells: Mapping[tuple[str, int], float], horizon_ms: int) -> float | None:
        if any((name, horizon_ms) not in cells for name in actions):
            return None
        return fmean(cells[name, horizon_ms] for name in actions)

    rows = {
        key: [average_actions(cells, horizon["label_ms"]) for horizon in protocol["horizons"]]
        for key, cells in table.items()
    }
    return {key: errors for key, errors in rows.items() if any(errors)}


def get_published_diverse_rows(protocol: Mapping[str, Any]) -> list[dict[str, str]]:
    """Returns the published diversity metrics if `protocol` is DLow's, on the full test split."""
    if not (_is_published(protocol) and _matches(protocol, _DLOW_PROTOCOL)):
        return []
    table = (resources.files("hmp_jax.evaluation") / "published_diverse.csv").read_text("utf-8")
    return list(csv.DictReader(table.splitlines()))
