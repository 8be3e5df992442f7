"""The default method: a model trained on a loss against the targets, with or without TD2IP."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import traverse_util
from flax.core import DenyList
from jaxtyping import Array, Float, PRNGKeyArray

from hmp_jax._internal.batch_shards import get_current_shard
from hmp_jax._internal.errors import require
from hmp_jax.methods.losses import Scalar, compute_frame_errors, make_progressive_targets
from hmp_jax.methods.method import Method, Outcome, Variables, register_method
from hmp_jax.methods.td2ip import TD2IP
from hmp_jax.models.task import CONDITIONING_SIZE, Cues, Frames, Past


class DirectionalBatch(NamedTuple):
    """Each window as it was recorded and, with `td2ip.inverse`, reversed."""

    past: Float[Array, "batch direction past joint 3"]
    target: Float[Array, "batch direction frame joint 3"]
    conditioning: Float[Array, "batch direction 4"]


@register_method("supervised")
@dataclasses.dataclass(frozen=True)
class Supervised(Method):
    uses = ("model", "loss", "td2ip")

    @property
    def network(self) -> TD2IP:
        return TD2IP(self.model, self.task, self.td2ip)

    def init(self, key: PRNGKeyArray) -> Variables:
        past = jnp.zeros((1, self.task.past, self.task.joints, 3))
        conditioning = jnp.zeros((1, CONDITIONING_SIZE))
        collections = self.network.init(key, past, conditioning, train=False, method=TD2IP.decode)
        variables = {
            name: collections[name] for name in ("params", "batch_stats") if name in collections
        }
        return variables | {"loss": self.objective.init(self.task)}

    def batch(
        self, windows: Frames, cues: Cues, tracked: Callable[[Past], Past]
    ) -> DirectionalBatch:
        target = windows[:, None]
        conditioning = cues[:, None]
        if self.td2ip.inverse:  # reverse first, so that velocities and noise follow the direction
            target = jnp.stack([windows, windows[:, ::-1]], axis=1)
            conditioning = jnp.stack([cues, cues.at[:, 0].set(1 - cues[:, 0])], axis=1)
        past = target[:, :, : self.task.past]
        noisy_past = tracked(past.reshape(-1, *past.shape[2:])).reshape(past.shape)
        return DirectionalBatch(noisy_past, target, conditioning)

    def loss(self, variables: Variables, batch: DirectionalBatch, key: PRNGKeyArray) -> Outcome:
        return self.compute_point_loss(variables, batch, key)[0]

    def compute_point_loss(
        self, variables: Variables, batch: DirectionalBatch, key: PRNGKeyArray
    ) -> tuple[Outcome, Float[Array, "direction batch frame joint 3"], Any]:
        """Returns the loss of the point forecast, and each direction's poses and features.

        The loss is summed over directions, and includes the terms sown into `losses`.
        """
        task = self.task
        variables = dict(variables)
        rngs = {"dropout": key}
        if shard := get_current_shard():
            rngs["masks"] = shard.batch_key
        loss_weights = variables.pop("loss")
        past, target, conditioning = (x.swapaxes(0, 1) for x in batch)
        (predicted, features), collections = self.network.apply(
            variables,
            past,
            conditioning,
            method=TD2IP.decode_directions,
            rngs=rngs,
            mutable=DenyList("params"),
        )

        def compute_direction_loss(
            predicted: Frames, drafts: list[Frames], target: Frames, past: Frames
        ) -> Scalar:
            frame_count = predicted.shape[1]
            stages = [task.to_world(draft, past[:, -1])[:, -frame_count:] for draft in drafts]
            stages.append(predicted)
            targets = make_progressive_targets(target[:, -frame_count:], task.future, len(stages))
            pairs = zip(stages, targets, strict=True)
            return jnp.mean(
                jnp.stack([self.objective(*pair, task, loss_weights) for pair in pairs])
            )

        sown = dict(collections)
        drafts = jax.tree.leaves(sown.pop("drafts", {}))
        loss = jax.vmap(compute_direction_loss)(predicted, drafts, target, past).sum()
        for term in jax.tree.leaves([sown.pop(name, {}) for name in ("losses", "loss")]):
            loss += len(term) * jnp.mean(term)
        state = {"batch_stats": sown.pop("batch_stats")} if "batch_stats" in sown else {}
        for path in traverse_util.flatten_dict(sown):
            require(
                path[0] == "intermediates" and "loss" not in path[-1],
                f"The model sows '{path[-1]}' into '{path[0]}', which training would ignore. Sow a "
                "term of the loss into 'losses', and anything else into 'intermediates' under a "
                "name without 'loss'.",
            )
        error = compute_frame_errors(
            predicted[0, :, -task.future :],
            target[0, :, task.past :],
            self.objective.joint_weights(task),
        ).mean()
        return Outcome(loss, {"train_mpjpe": error}, state), predicted, features

    def forecast(self, variables: Variables, past: Past) -> Frames:
        return jnp.asarray(self.network.apply(variables, past))

    def graphs(self, variables: Variables, past: Past) -> Float[Array, "batch block joint joint"]:
        _, sown = self.network.apply(variables, past, mutable="intermediates")
        block_outputs = sown.get("intermediates", {}).get("encoder", {})
        require(block_outputs, f"The model {type(self.model).__name__} has no attention graphs.")
        block_names = sorted(block_outputs, key=lambda name: (len(name), name))
        return jnp.stack([block_outputs[name]["graph"][0] for name in block_names], axis=1)
