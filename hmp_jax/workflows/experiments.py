"""The variants of each experiment, and the report that it produces."""

from collections.abc import Mapping
from typing import Any, NamedTuple

TD2IP_BACKBONES = ("traj_gcn", "spgsn", "eqmotion", "stbmp_t", "stbmp_s")
TD2IP = {"td2ip.decoupled": True, "td2ip.inverse": True}
# The values of SAGGB's lambda and omega in its sweep. The first of each is the baseline.
ADAPTIVE_FRACTIONS = (0.3, 0.0, 0.1, 0.5, 0.7, 1.0)
SALIENCES = (10.0, 0.0, 1.0, 5.0, 20.0)

# Overrides that restore the default model's config of release 0.1.0.
_RELEASE_OVERRIDES: dict[str, Any] = {
    "method.name": "supervised", "model.vectors": 0, "model.pose_width": 256, "model.warp": 0.0,
    "model.unit_keys": False, "model.dropout": 0.0, "data.odd_rows": False, "augment.arm": 0.0,
    "augment.resample": 0.8, "augment.shift": 10.0, "augment.cue": "resampled",
    "augment.arm_tilt": 0.0, "augment.proportions": 0.0, "augment.amplitude": 0.0,
}  # fmt: skip
_STRONG_AUGMENTATION: dict[str, Any] = {
    "augment.resample": 0.9, "augment.shift": 15.0, "augment.cue": "arm", "augment.arm": 0.3,
    "augment.arm_tilt": 0.1, "augment.proportions": 0.04, "augment.amplitude": 0.1,
}  # fmt: skip
# One network of a third of the size, for ablations of the default config.
_SMALL_NETWORK: dict[str, Any] = {
    "method.name": "supervised", "model.width": 64, "model.blocks": 4, "model.vectors": 16,
    "model.pose_width": 128, "model.warp": 0.0, "model.dropout": 0.0, "train.batch_size": 64,
    "train.steps": 4000, "optimizer.learning_rate": 0.01, "eval.split": "validation",
    "train.checkpoint_every": 4000,
}  # fmt: skip


class Variant(NamedTuple):
    label: str
    config: str
    overrides: Mapping[str, Any] = {}


class Experiment(NamedTuple):
    description: str
    groups: list[list[Variant]]  # the first variant of each group is its baseline
    report: str = "errors"  # or "running mean", "jitter", "frechet", "cost", "sweep", "curves"
    published: bool = False  # whether the table includes published results
    dataset: str = ""  # if set, the only dataset that it runs on


def _make_default_variants(*configs: str) -> list[Variant]:
    return [Variant(config, config) for config in configs]


def _make_groups(
    backbones: tuple[str, ...], overrides_by_label: Mapping[str, Mapping[str, Any]]
) -> list[list[Variant]]:
    """Returns one group per backbone, each with one variant per label."""
    return [
        [
            Variant(f"{backbone} {label}".strip(), backbone, overrides)
            for label, overrides in overrides_by_label.items()
        ]
        for backbone in backbones
    ]


def list_experiments(backbone: str | None = None) -> dict[str, Experiment]:
    """Returns the experiments by name. `backbone` replaces the models of TD2IP's experiments."""

    def select_backbones(*configs: str) -> tuple[str, ...]:
        return (backbone,) if backbone else configs

    saggb = ("saggb",)
    mpjpe = {"loss.name": "mpjpe"}
    saggb_variants = [
        Variant("saggb, paper's letter", "saggb", {"model.paper_letter": True}),
        *_make_default_variants("saggb"),
    ]
    td2ip_toggle = {"": {}, "+ TD2IP": TD2IP}
    return {
        "saggb-main": Experiment(
            "SAGGB, Tables 1, 2, 4 and 5: the main comparison",
            [saggb_variants + _make_default_variants("dmgnn", "traj_gcn", "spgsn", "pgbig")],
            published=True,
        ),
        "saggb-running": Experiment(
            "SAGGB, Table 3: under STSGCN's running mean",
            [saggb_variants + _make_default_variants("stsgcn", "gagcn")],
            "running mean",
        ),
        "saggb-cost": Experiment(
            "SAGGB, Table 6: size and cost (nothing is trained)",
            [_make_default_variants("traj_gcn", "spgsn", "pgbig", "saggb", "joint_attention")],
            "cost",
        ),
        "saggb-jitter": Experiment(
            "SAGGB, Table 7: Jitter",
            [saggb_variants + _make_default_variants("stsgcn", "traj_gcn", "spgsn", "pgbig")],
            "jitter",
        ),
        "saggb-blocks": Experiment(
            "SAGGB, Table 8: a plain GCN against 3, 6 and 8 blocks",
            _make_groups(
                saggb,
                {f"with {count} blocks": {"model.blocks": count} for count in (6, 3, 8)}
                | {"with fixed graphs": {"model.attention": False}},
            ),
        ),
        "saggb-loss": Experiment(
            "SAGGB's loss against plain MPJPE, and against each of its two terms",
            _make_groups(
                saggb,
                {
                    "": {},
                    "with MPJPE": mpjpe,
                    "with the adaptive term": {"loss.adaptive_share": 1.0},
                    "with the salient term": {"loss.adaptive_share": 0.0},
                },
            ),
        ),
        "saggb-sweep": Experiment(
            "SAGGB, Figure 5: the loss's lambda and omega",
            _make_groups(
                saggb,
                {
                    f"lambda={value:g}": {"loss.adaptive_share": value}
                    for value in ADAPTIVE_FRACTIONS
                },
            )
            + _make_groups(
                saggb, {f"omega={value:g}": {"loss.salience": value} for value in SALIENCES}
            ),
            "sweep",
        ),
        "saggb-parts": Experiment(
            "SAGGB with and without its loss and TD2IP",
            _make_groups(
                saggb,
                {
                    "": {},
                    "with MPJPE": mpjpe,
                    "+ TD2IP": TD2IP,
                    "with MPJPE + TD2IP": mpjpe | TD2IP,
                },
            ),
        ),
        "td2ip-hosts": Experiment(
            "TD2IP, Tables I and II: each backbone with and without it",
            _make_groups(select_backbones(*TD2IP_BACKBONES), td2ip_toggle),
            published=True,
        ),
        "td2ip-ablation": Experiment(
            "TD2IP, Table III, with random time reversal as a control",
            _make_groups(
                select_backbones(*TD2IP_BACKBONES[:3]),
                {
                    "": {},
                    "+ inverse": {"td2ip.inverse": True},
                    "+ decoupled": {"td2ip.decoupled": True},
                    "+ TD2IP": TD2IP,
                    "+ random reversal": {"augment.reverse": 0.5},
                    "decoupled, reversed only": {"td2ip.decoupled": True, "augment.reverse": 1.0},
                },
            ),
        ),
        "td2ip-decoders": Experiment(
            "TD2IP, Figure 2: prediction only, a shared decoder, or two",
            _make_groups(
                select_backbones("traj_gcn", "lstm", "transformer"),
                {
                    "prediction only": {"td2ip.shared": False},
                    "shared decoder": {"td2ip.shared": True},
                    "+ decoupled": {"td2ip.decoupled": True},
                },
            ),
            "curves",
        ),
        "td2ip-frechet": Experiment(
            "TD2IP: the Frechet distance between predicted and true motion",
            _make_groups(select_backbones(*TD2IP_BACKBONES[:3]), td2ip_toggle),
            "frechet",
        ),
        "td2ip-features": Experiment(
            "TD2IP, Figure 1: that distance, with and without reconstruction",
            _make_groups(
                select_backbones("traj_gcn", "lstm", "transformer"),
                {
                    "prediction only": {"td2ip.shared": False},
                    "shared decoder": {"td2ip.shared": True},
                },
            ),
            "frechet",
        ),
        "recipe": Experiment(
            "ablations of joint_attention's config, on a small network and validation data",
            [
                [
                    Variant(label, "joint_attention", _SMALL_NETWORK | overrides)
                    for label, overrides in {
                        "small": {},
                        "without vectors": {"model.vectors": 0},
                        "strong augmentation": _STRONG_AUGMENTATION | {"data.odd_rows": True},
                        "warp": {"model.warp": 0.7},
                        "warp and dropout": {"model.warp": 0.7, "model.dropout": 0.15},
                    }.items()
                ]
            ],
        ),
        "stand-in": Experiment(
            "joint_attention's configs at full length, on a proxy for Human3.6M",
            [
                [
                    Variant(
                        "release 0.1.0",
                        "joint_attention",
                        _RELEASE_OVERRIDES | {"augment.splice": 0.15},
                    ),
                    Variant(
                        "vectors and strong augmentation",
                        "joint_attention",
                        _RELEASE_OVERRIDES | _STRONG_AUGMENTATION | {"model.vectors": 24},
                    ),
                    Variant("the default", "joint_attention"),
                ]
            ],
            dataset="cmu_stand_in",
        ),
    }
