"""TD2IP (Wang, Guo and Su): decoupled decoders and inverse processing, around any model."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from hmp_jax._internal.settings import setting
from hmp_jax.models.layers import DIRECTION_AXIS
from hmp_jax.models.task import CONDITIONING_SIZE, Cues, Frames, Model, Past, Task


@dataclasses.dataclass(frozen=True)
class TD2IPSettings:
    """The `td2ip.*` keys."""

    decoupled: bool = setting(False, "a second decoder reconstructs the observed frames")
    inverse: bool = setting(False, "training also predicts each window reversed in time")
    shared: bool = setting(
        False,
        "the main decoder also reconstructs the observed frames",
        needs="td2ip.decoupled=False",
    )


class TD2IP(nn.Module):
    """Wraps every model. With the default `settings`, it is the unmodified model."""

    model: Model
    task: Task
    settings: TD2IPSettings = TD2IPSettings()

    def setup(self) -> None:
        encoder, decoder = self.model.parts
        first_frame = 0 if self.settings.shared and not self.settings.decoupled else self.task.past
        self.encoder = encoder(self.task, self.model)
        self.decoder = decoder(self.task, self.model, range(first_frame, self.task.length))
        if self.settings.decoupled:
            self.history_decoder = decoder(self.task, self.model, range(self.task.past))

    def __call__(self, past: Past) -> Float[Array, "batch future joint 3"]:
        """Returns the forecast, without running the history decoder or the reversed pass."""
        return self.forecast_with_features(past)[0]

    def forecast_with_features(
        self, past: Past
    ) -> tuple[Float[Array, "batch future joint 3"], Any]:
        conditioning = jnp.zeros((past.shape[0], CONDITIONING_SIZE))
        frames, features = self.decode(past, conditioning, train=False, include_history=False)
        return frames[:, -self.task.future :], features

    def decode(
        self, past: Past, conditioning: Cues, train: bool, include_history: bool = True
    ) -> tuple[Frames, Any]:
        """Runs one forward pass, and returns the decoded frames and the encoder's features.

        The frames include the observed ones if a decoder reconstructs them.
        """
        local_past = self.task.to_local(past, past[:, -1])
        features = self.encoder(local_past, conditioning, train)
        frames = self.decoder(features, local_past, train)
        if include_history and self.settings.decoupled:
            frames = jnp.concatenate(
                [self.history_decoder(features, local_past, train), frames], axis=1
            )
        return self.task.to_world(frames, past[:, -1]), features

    def decode_directions(
        self,
        past: Float[Array, "direction batch past joint 3"],
        conditioning: Float[Array, "direction batch 4"],
    ) -> tuple[Float[Array, "direction batch frame joint 3"], Any]:
        """Runs `decode` in training mode on all directions, with shared weights and statistics."""
        # A single direction is not mapped, which avoids an XLA layout with an extra axis.
        is_mapped = len(past) > 1
        variable_axes: Any = {
            "params": None,
            "batch_stats": None,
            True: 0,
        }  # True: all sown collections
        return nn.vmap(
            lambda network, past, conditioning: network.decode(past, conditioning, train=True),
            variable_axes=variable_axes,
            split_rngs={"params": False, "dropout": is_mapped, "masks": is_mapped},
            in_axes=0 if is_mapped else None,
            axis_size=len(past),
            axis_name=DIRECTION_AXIS,
        )(self, *((past, conditioning) if is_mapped else (past[0], conditioning[0])))
