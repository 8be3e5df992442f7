"""Best-of-32 candidate selection for autoregressive sampling.

Without selection, a sampled walk soon stops or turns, as it must in a capture studio, and each pass
has less motion than the previous one. So each pass takes the candidate most like the observation.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from hmp_jax.forecasting.ground_contact import GroundContact
from hmp_jax.methods.method import Method, Samples, Variables
from hmp_jax.models.task import Frames, Past, Task
from hmp_jax.motion.geometry import compute_foot_skate, length, reflect_poses

_CANDIDATE_COUNT = 32  # per pass; more match the observation better, and take longer
_FRAME_STRIDE = 3  # a larger stride suppresses more of a tracker's noise, and more fast motion
# For each of `_compute_features`: the difference that is imperceptible, in mm per frame, and the
# weight of its relative difference in the cost.
_FEATURE_TOLERANCES = np.array([6.0, 2.0, 4.0])
_FEATURE_WEIGHTS = np.array([4.0, 2.0, 0.6])
_IS_FOOT_SKATE = np.array([False, False, True])
# The floor clearance and the pose distance that add 1 to the cost. Smaller values favour floor
# contact and observed poses over the observed speeds.
_CLEARANCE_SCALE_MM = 150.0
_POSE_DISTANCE_SCALE_MM = 100.0
_TEMPERATURE = 0.7  # higher is more diverse, and accumulates more artefacts over many passes


def make_selection_pass(
    method: Method, variables: Variables, observed: Past, contact: GroundContact, key: PRNGKeyArray
) -> Callable[[Past, int], Frames]:
    """Returns a function from the recent frames and the index of a pass to the next frames."""
    task = method.task

    def run_pass(recent: Past, index: int) -> Frames:
        # In a studio, a run of one second is about to stop, so half of the inputs are truncated.
        truncated = recent[:, np.maximum(np.arange(task.past), task.lead)]
        inputs = jnp.stack([recent, truncated], axis=1).reshape(-1, *recent.shape[1:])
        pass_key = jax.random.fold_in(key, index)
        samples = method.sample(variables, inputs, pass_key, _CANDIDATE_COUNT // 2)
        mean = samples.mean(1, keepdims=True)
        samples = mean + _TEMPERATURE * (samples - mean)
        candidates = samples.reshape(len(recent), _CANDIDATE_COUNT, *samples.shape[2:])
        best = _select_candidate(candidates, observed, contact, task)
        # Only the first third is used, since a sample's realism declines over time.
        return contact.apply_constraints(best[:, : -(-task.future // 3)], task.skeleton)

    return run_pass


def _select_candidate(
    candidates: Samples, observed: Past, contact: GroundContact, task: Task
) -> Frames:
    """Returns the candidate nearest to `observed` in features and poses, lowered to the floor."""
    target_features = _compute_features(observed, task)
    observed_poses = _compute_local_poses(observed, task)
    mirrored_poses = reflect_poses(observed_poses, task.skeleton)
    observed_poses = jnp.concatenate([observed_poses, mirrored_poses], axis=1)

    def compute_cost(future: Frames) -> Float[Array, " batch"]:
        # The first half must match, and the discarded remainder must not end the motion.
        first_half = future[:, : task.future // 2 + 1]
        features = jnp.stack([_compute_features(first_half, task), _compute_features(future, task)])
        errors = (features - target_features) / (target_features + _FEATURE_TOLERANCES)
        # Less foot skate than observed has no cost.
        errors = jnp.where(_IS_FOOT_SKATE, jnp.maximum(errors, 0), abs(errors))
        differences = _compute_local_poses(future, task)[:, :, None] - observed_poses[:, None]
        pose_distances = length(differences).mean(-1).min(-1)
        return (
            pose_distances.mean(1) / _POSE_DISTANCE_SCALE_MM
            + (errors * _FEATURE_WEIGHTS).sum(-1).mean(0)
            + contact.compute_clearance(future, task.skeleton) / _CLEARANCE_SCALE_MM
        )

    best_indices = jax.vmap(compute_cost, 1)(candidates).argmin(0)
    best = candidates[jnp.arange(len(best_indices)), best_indices]
    return contact.lower_to_floor(best, task.skeleton)


def _compute_features(frames: Frames, task: Task) -> Float[Array, "batch 3"]:
    """Returns the root's net speed, the joints' speed relative to the root, and the foot skate.

    A frame that repeats the previous one is padding, and is not counted.
    """
    skeleton = task.skeleton
    frames = frames[:, (frames.shape[1] - 1) % _FRAME_STRIDE :: _FRAME_STRIDE]
    steps = jnp.diff(frames, axis=1)
    distances = [
        length(steps[:, :, 0].sum(1, keepdims=True) * (np.arange(3) != skeleton.up)),
        length(steps - steps[:, :, :1]).mean(-1),
        compute_foot_skate(frames, skeleton) if len(skeleton.feet) else 0 * steps[:, :, 0, 0],
    ]
    step_counts = jnp.maximum(steps.any((2, 3)).sum(1), 1)
    totals = jnp.stack([distance.sum(1) for distance in distances], axis=-1)
    return totals / (_FRAME_STRIDE * step_counts[:, None])


def _compute_local_poses(frames: Frames, task: Task) -> Frames:
    """Returns every `_FRAME_STRIDE`th pose, relative to that pose's root and heading."""
    poses = frames[:, ::_FRAME_STRIDE].reshape(-1, 1, task.joints, 3)
    return task.to_local(poses, poses[:, 0]).reshape(len(frames), -1, task.joints, 3)
