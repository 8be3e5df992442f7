"""The compiled part of training: shuffle, gather, augment, differentiate and update."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh
from jaxtyping import Array, Int, PRNGKeyArray, UInt32

from hmp_jax._internal import devices
from hmp_jax._internal.backend import Backend, get_backend, select_backend, use_backend
from hmp_jax._internal.compilation import jit_for_platform
from hmp_jax.data.augmentation import Augmentation, add_tracker_noise, gather_augmented_batch
from hmp_jax.data.windows import WindowTable, get_shuffled_indices
from hmp_jax.methods.method import Method
from hmp_jax.runs.weights import Tree
from hmp_jax.training.gradients import Metrics, average_over_devices, compute_gradients
from hmp_jax.training.optimizer import make_optimizer
from hmp_jax.training.packing import WeightPacker, map_networks
from hmp_jax.training.settings import OptimizerSettings, TrainingSettings

# Longer dispatches amortise sampling their batches, and need more memory to hold them.
_MAX_DISPATCH_STEPS = 50
# On an H100, Muon takes about as long over this many zeros as it takes to launch another stack.
_MAX_STACK_PADDING = 600_000


@dataclasses.dataclass(frozen=True, eq=False)
class TrainSpec:
    """The method to train, the training settings, and the total number of `steps`."""

    method: Method
    augmentation: Augmentation
    optimizer: OptimizerSettings
    settings: TrainingSettings
    steps: int

    def make_packer(self, weights: Tree, mesh: Mesh | None = None) -> WeightPacker:
        """Groups the network's `weights` as the optimiser treats them on `mesh`."""

        def uses_muon(path: tuple[str, ...], weight: Array) -> bool:
            return self.optimizer.name == "muon" and self.method.is_hidden_matrix(path, weight)

        is_accelerator = mesh is not None and self.select_backend(mesh).is_accelerator
        return WeightPacker(weights, uses_muon, _MAX_STACK_PADDING if is_accelerator else 0)

    def select_backend(self, mesh: Mesh) -> Backend:
        return select_backend(self.settings.precision, mesh.local_devices[0])

    def get_dispatch_steps(self, mesh: Mesh) -> int | None:
        """Returns the steps that one dispatch computes on `mesh`, or None if the count is dynamic.

        An accelerator's host must not wait for a loop's condition, so the length is static there.
        """
        if not self.select_backend(mesh).is_accelerator:
            return None
        interval = min(self.settings.log_every, self.settings.checkpoint_every, self.steps or 1)
        return math.ceil(interval / math.ceil(interval / _MAX_DISPATCH_STEPS))


class TrainState(NamedTuple):
    step: Int[Array, ""]
    key: UInt32[Array, " 2"]  # constant; all randomness derives from this key and `step`
    trained: Tree  # {"network": ..., "loss": ...}
    variables: Tree  # for forecasts: the averaged weights, and untrained collections
    optimizer: optax.OptState

    def convert_weights(self, convert: Callable[[Any], Any]) -> "TrainState":
        """Applies `convert` to the weights, their average and each of the optimiser's moments."""
        return self._replace(
            trained=map_networks(convert, self.trained),
            variables={**self.variables, "params": convert(self.variables["params"])},
            optimizer=map_networks(convert, self.optimizer),
        )


# This function runs once, so compiler optimisation would take longer than it saves.
@functools.partial(
    jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0}
)
def initialize_state(spec: TrainSpec, seed: Int[Array, ""]) -> TrainState:
    init_key, key = jax.random.split(jax.random.PRNGKey(seed))
    variables = {"params": {}, **spec.method.init(init_key)}
    trained = {"network": variables["params"], "loss": variables.pop("loss", {})}
    packer = spec.make_packer(trained["network"])
    optimizer = make_optimizer(spec.optimizer, spec.steps).init(map_networks(packer.pack, trained))
    optimizer = map_networks(packer.unpack, optimizer)
    return TrainState(jnp.zeros((), jnp.int32), key, trained, variables, optimizer)


def _sample_batch(
    spec: TrainSpec, mesh: Mesh, key: PRNGKeyArray, table: WindowTable, step: Int[Array, ""]
) -> tuple[Any, PRNGKeyArray]:
    """Returns the augmented batch of `step`, and the key for its loss."""
    task = spec.method.task
    order_key, step_key = jax.random.split(key)
    augment_key, tracker_key, loss_key = jax.random.split(jax.random.fold_in(step_key, step), 3)
    indices = get_shuffled_indices(order_key, step, spec.settings.batch_size, len(table.spans))
    # Replicated, or each iteration of the shuffle's loop would be an exchange between devices.
    indices = jax.lax.with_sharding_constraint(indices, devices.make_replicated_sharding(mesh))
    spans = jax.lax.with_sharding_constraint(
        table.spans[indices], devices.make_batch_sharding(mesh)
    )
    windows, conditioning = gather_augmented_batch(
        augment_key,
        table.frames,
        spans,
        task.length,
        task.skeleton,
        spec.augmentation,
        task.travels,
        task.past,
        task.lead,
    )
    batch = spec.method.batch(
        windows,
        conditioning,
        lambda past: add_tracker_noise(tracker_key, past, spec.augmentation, task.lead),
    )
    return batch, loss_key


def _update_state(
    spec: TrainSpec,
    mesh: Mesh,
    packer: WeightPacker,
    state: TrainState,
    batch: Any,
    key: PRNGKeyArray,
) -> tuple[TrainState, Metrics]:
    """Takes one step on a `state` whose weights are packed."""
    backend = get_backend()
    replicated = devices.make_replicated_sharding(mesh).spec

    # Explicit shard_map: the partitioner cannot track the batch axis through the models' layouts.
    @functools.partial(
        jax.shard_map,
        mesh=mesh,
        in_specs=(replicated, replicated, devices.make_batch_sharding(mesh).spec, replicated),
        out_specs=replicated,
        check_vma=False,
    )
    def compute_mean_gradients(*arguments: Any) -> Any:
        tile_size = 0 if backend.is_accelerator else spec.settings.tile
        outputs = compute_gradients(spec.method, packer, tile_size, *arguments)
        return average_over_devices(outputs, backend.is_accelerator)

    untrained = {name: tree for name, tree in state.variables.items() if name != "params"}
    optimizer = make_optimizer(spec.optimizer, spec.steps)
    metrics, untrained, gradients = compute_mean_gradients(state.trained, untrained, batch, key)
    updates, optimizer_state = optimizer.update(gradients, state.optimizer, state.trained)
    trained: Any = optax.apply_updates(state.trained, updates)
    weights = trained["network"]
    if spec.optimizer.average:
        # A low decay at first, so that the initial weights soon leave the average.
        decay = jnp.minimum(spec.optimizer.average, (1 + state.step) / (10 + state.step))
        weights = optax.incremental_update(weights, state.variables["params"], 1 - decay)
    variables = {**untrained, "params": weights}
    return TrainState(state.step + 1, state.key, trained, variables, optimizer_state), metrics


def compute_state_shapes(spec: TrainSpec, mesh: Mesh) -> tuple[TrainState, WeightPacker]:
    """Returns the shapes of the packed state that the train step takes, and its packer."""
    shapes = initialize_state.eval_shape(spec, np.int32(0))
    packer = spec.make_packer(shapes.trained["network"], mesh)
    zeros = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    packed = zeros.convert_weights(packer.pack)
    return jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), packed), packer


def make_train_steps(spec: TrainSpec, mesh: Mesh, packer: WeightPacker) -> jax.stages.Wrapped:
    """Returns a jitted `(state, table, end_step) -> (state, mean metrics)`.

    `state` is packed by `packer`, and is donated. `end_step` must be at most
    `spec.get_dispatch_steps(mesh)` steps ahead of it.
    """
    dispatch_steps = spec.get_dispatch_steps(mesh)
    sample_batch = functools.partial(_sample_batch, spec, mesh)
    update_state = functools.partial(_update_state, spec, mesh, packer)

    def run_static_loop(
        state: TrainState, table: WindowTable, end_step: Int[Array, ""]
    ) -> tuple[TrainState, Metrics]:
        """Samples all batches at once, and discards the updates from `end_step` on."""

        def take_step(state: TrainState, inputs: Any) -> tuple[TrainState, Metrics]:
            # The barrier slices the batch once, rather than in each kernel that reads it.
            updated, metrics = update_state(state, *jax.lax.optimization_barrier(inputs))
            select: Any = functools.partial(jnp.where, state.step < end_step)
            state = jax.tree.map(select, updated, state)
            return state, {name: select(value, 0) for name, value in metrics.items()}

        steps = state.step + jnp.arange(dispatch_steps)
        inputs = jax.vmap(sample_batch, (None, None, 0))(state.key, table, steps)
        state, metrics = jax.lax.scan(take_step, state, inputs)
        return state, jax.tree.map(jnp.sum, metrics)

    def run_dynamic_loop(
        state: TrainState, table: WindowTable, end_step: Int[Array, ""]
    ) -> tuple[TrainState, Metrics]:
        @functools.partial(jax.jit, inline=True)  # so that its shapes and its use share one trace
        def take_step(state: TrainState, table: WindowTable) -> tuple[TrainState, Metrics]:
            return update_state(state, *sample_batch(state.key, table, state.step))

        def accumulate_step(carry: tuple[TrainState, Metrics]) -> tuple[TrainState, Metrics]:
            state, metrics = take_step(carry[0], table)
            return state, jax.tree.map(jnp.add, carry[1], metrics)

        totals = dict.fromkeys(take_step.eval_shape(state, table)[1], jnp.zeros(()))
        return jax.lax.while_loop(lambda c: c[0].step < end_step, accumulate_step, (state, totals))

    def train_steps(
        state: TrainState, table: WindowTable, end_step: Int[Array, ""]
    ) -> tuple[TrainState, Metrics]:
        step_count = end_step - state.step
        run_loop = run_static_loop if dispatch_steps else run_dynamic_loop
        with use_backend(spec.select_backend(mesh)):
            state, totals = run_loop(state, table, end_step)
        return state, {name: total / step_count for name, total in totals.items()}

    replicated = devices.make_replicated_sharding(mesh)
    return jit_for_platform(
        train_steps,
        single_threaded=2 * len(mesh.local_devices) > devices.count_cpu_cores(),
        platform=mesh.local_devices[0].platform,
        donate_argnums=0,
        in_shardings=replicated,
        out_shardings=replicated,
    )
