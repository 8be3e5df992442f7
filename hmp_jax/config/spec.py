"""`Spec`: a config, parsed and validated into one frozen dataclass per section."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from hmp_jax._internal.settings import get_key_fields, injected, parse_section, setting
from hmp_jax.data.augmentation import Augmentation
from hmp_jax.data.dataset import Description
from hmp_jax.data.user_clips import ClipOptions
from hmp_jax.evaluation.protocol import EvaluationSettings
from hmp_jax.methods.losses import LOSSES, Loss
from hmp_jax.methods.method import METHODS, Method
from hmp_jax.methods.td2ip import TD2IPSettings
from hmp_jax.models import MODELS
from hmp_jax.models.task import Model, Normalisation, Task
from hmp_jax.training.settings import OptimizerSettings, TrainingSettings

Config = dict[str, Any]  # a `ConfigDict`, as nested dictionaries
# Sections whose keys are defined by the class that their `name` selects.
REGISTRIES = {"model": MODELS, "method": METHODS, "loss": LOSSES}


@dataclasses.dataclass(frozen=True)
class DataSettings(ClipOptions):
    """The `data.*` keys. A custom builder adds the keys in its `OPTIONS`."""

    name: str = setting("synthetic", "the dataset")
    source: str = setting("", "its source directory or archive")
    allow_partial: bool = setting(
        False, "accept a benchmark with missing files, and label the results as partial"
    )
    odd_rows: bool = setting(
        False, "`h36m`, `cmu`: also train on the rows that the benchmark skips"
    )
    past: int = setting(10, "observed frames; 25 for `h36m_positions`", low=1)
    least_past: int = setting(0, "the minimum number of observed frames; 0 requires all")
    face: bool = setting(
        False,
        "rotate each window to the heading of its last observed frame",
        needs="mirrored joints",
    )
    future: int = setting(
        25, "forecast frames; 30 for `3dpw` and `clips`, 100 for `h36m_positions`", low=1
    )
    holdout: int = setting(0, "1 to 5: validate on the CMU training files with that number")
    balance: float = setting(
        0.0,
        "action balancing; at 1, every action is sampled about equally often",
        high=1,
        needs="several actions",
    )

    @property
    def padding_frames(self) -> int:
        """The number of leading observed frames that may be padding."""
        return max(self.past - self.least_past, 0) if self.least_past else 0


SECTIONS = {
    "data": DataSettings,
    "td2ip": TD2IPSettings,
    "augment": Augmentation,
    "optimizer": OptimizerSettings,
    "train": TrainingSettings,
    "eval": EvaluationSettings,
}


@dataclasses.dataclass(frozen=True, eq=False)
class Spec:
    """A validated config. `seed` and `name` are the top-level keys."""

    seed: int = setting(0, "the seed of weight initialisation and of all randomness in training")
    name: str = setting("", "the run's label in tables; by default the model's name")
    config: Config = injected()  # the source values, with defaults filled in
    data: DataSettings = injected()
    model: Model = injected()
    td2ip: TD2IPSettings = injected()
    loss: Loss = injected()
    augment: Augmentation = injected()
    optimizer: OptimizerSettings = injected()
    train: TrainingSettings = injected()
    eval: EvaluationSettings = injected()

    @property
    def frames_per_pass(self) -> int:
        return self.train.future or self.data.future

    def make_task(self, description: Description, normalisation: Normalisation) -> Task:
        skeleton = description.skeleton
        return Task(
            skeleton.reduced,
            self.data.past,
            self.frames_per_pass,
            normalisation,
            travels=description.travels,
            faces=description.humanoid or self.data.face,
            joint_weights=tuple(skeleton.metric_weights.tolist()),
            lead=self.data.padding_frames,
        )

    def make_method(self, description: Description, normalisation: Normalisation) -> Method:
        values = self.config["method"]
        dependencies = {
            "task": self.make_task(description, normalisation),
            "model": self.model,
            "objective": self.loss,
            "td2ip": self.td2ip,
        }
        return parse_section(METHODS.find(values["name"]), values, "method.", **dependencies)


def get_section_classes(config: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the dataclass that defines the keys of each section of `config`."""
    selected_classes = {
        section: registry.find(config[section]["name"]) for section, registry in REGISTRIES.items()
    }
    return SECTIONS | selected_classes


def _get_field_defaults(section_class: Any) -> dict[str, Any]:
    missing = dataclasses.MISSING
    return {
        name: field.default if field.default_factory is missing else field.default_factory()
        for name, field in get_key_fields(section_class).items()
    }


def fill_defaults(config: Mapping[str, Any]) -> Config:
    """Adds the default of each missing key, such as a key that is newer than a stored run."""
    config = {**_get_field_defaults(Spec), "method": {"name": "supervised"}, **config}
    return config | {
        section: _get_field_defaults(section_class) | config.get(section, {})
        for section, section_class in get_section_classes(config).items()
    }


def parse_config(config: Mapping[str, Any]) -> Spec:
    """Parses `config`, and rejects invalid values before anything is computed or written."""
    config = fill_defaults(config)
    sections = {}
    for section, section_class in get_section_classes(config).items():
        if section == "method":  # it depends on the dataset, so `Spec.make_method` builds it later
            continue
        values = dict(config[section])
        injected_values = {}
        if section == "loss" and hasattr(section_class, "name"):
            injected_values["name"] = values.pop("name")
        sections[section] = parse_section(section_class, values, f"{section}.", **injected_values)
    if sections["eval"].split == "auto":
        # A holdout run is for model selection, so it must not be scored on the test split.
        split = "validation" if sections["data"].holdout else "test"
        sections["eval"] = dataclasses.replace(sections["eval"], split=split)
    return parse_section(Spec, config, "", config=config, **sections)
