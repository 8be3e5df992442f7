"""The interface through which training and forecasting use a network and its objective."""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

from jaxtyping import Array, Float, PRNGKeyArray

from hmp_jax._internal.errors import UserError
from hmp_jax._internal.registry import Registry
from hmp_jax._internal.settings import injected
from hmp_jax.methods.losses import Learned, Loss, Scalar
from hmp_jax.methods.td2ip import TD2IPSettings
from hmp_jax.models.task import Cues, Frames, Model, Past, Task

Variables = Mapping[str, Any]
Samples = Float[Array, "batch sample future joint 3"]
LogErrors = Float[Array, "batch future joint"]
METHODS = Registry("method")
register_method = METHODS.register


class Batch(NamedTuple):
    """Augmented training windows of the modelled joints, in mm."""

    past: Past
    future: Frames
    cues: Cues


class Outcome(NamedTuple):
    """A loss with metrics and updated state, which `Method.loss` may return instead of a scalar."""

    loss: Scalar
    metrics: Mapping[str, Scalar] = {}  # averaged into the log
    state: Variables = {}  # new values of collections that are not trained, such as `batch_stats`


@dataclasses.dataclass(frozen=True)
class Method(abc.ABC):
    """A training and forecasting method. The fields of a subclass are the `method.*` keys.

    Attributes:
        task: the skeleton, the frame counts and the scales of the data.
        model, objective, td2ip: the config's `model.*`, `loss.*` and `td2ip.*`.
        uses: which of "model", "loss" and "td2ip" the method reads. Other keys are rejected.
    """

    task: Task = injected()
    model: Model = injected()
    objective: Loss = injected()
    td2ip: TD2IPSettings = injected()
    uses: ClassVar[tuple[str, ...]] = ()

    @abc.abstractmethod
    def init(self, key: PRNGKeyArray) -> Variables:
        """Returns Flax variables. `params` and `loss` are trained; forecasts never get `loss`."""

    @abc.abstractmethod
    def loss(self, variables: Variables, batch: Any, key: PRNGKeyArray) -> Scalar | Outcome:
        """Returns the mean loss of one device's or tile's batch shard. `key` differs by shard."""

    @abc.abstractmethod
    def forecast(self, variables: Variables, past: Past) -> Frames:
        """Returns the point forecast of the next `task.future` frames."""

    def forecast_with_errors(
        self, variables: Variables, past: Past
    ) -> tuple[Frames, LogErrors | None]:
        """Returns the point forecast, and the log of its error quantiles in mm, or None."""
        return self.forecast(variables, past), None

    def sample(self, variables: Variables, past: Past, key: PRNGKeyArray, count: int) -> Samples:
        """Returns `count` sampled futures of each window, if the method is generative."""
        raise UserError(f"The method {type(self).__name__} is deterministic: it has no samples.")

    @property
    def can_sample(self) -> bool:
        return type(self).sample is not Method.sample

    def graphs(self, variables: Variables, past: Past) -> Float[Array, "batch block joint joint"]:
        raise UserError(f"The method {type(self).__name__} has no attention graphs.")

    def batch(self, windows: Frames, cues: Cues, tracked: Callable[[Past], Past]) -> Any:
        """Returns the `batch` for `loss`: a pytree, one row per window. `tracked` adds noise."""
        return Batch(tracked(windows[:, : self.task.past]), windows[:, self.task.past :], cues)

    def is_hidden_matrix(self, path: tuple[str, ...], weight: Array) -> bool:
        """Returns whether Muon, rather than AdamW, updates the weight at `path` in `params`."""
        return self.model.is_hidden_matrix(path, weight)

    def summary(self, learned: Learned) -> dict[str, Any]:
        """Returns entries for the log and the results that describe the `loss` collection."""
        return self.objective.summary(learned) if learned and "loss" in self.uses else {}
