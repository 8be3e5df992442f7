"""Selection of a rig for the limbs of a skeleton that a tracker observes."""

from collections.abc import Callable

from hmp_jax._internal.errors import UserError
from hmp_jax.forecasting.rig_forecaster import RigForecaster
from hmp_jax.retargeting.layout_detection import find_missing_joints
from hmp_jax.streaming.body_shifts import Frames

# Maps a set of hidden joints to a new rig whose match avoids them where it can. Recorded frames, if
# there are any, identify the limbs that names do not.
RigFactory = Callable[[frozenset[int], Frames | None], RigForecaster]


def find_hidden_joints(rig: RigForecaster, frames: Frames) -> frozenset[int]:
    """Returns the joints that `forecast` would omit from a clip that ends in `frames`."""
    return find_missing_joints(rig.create_clip(frames, None))


def create_rig_without(
    create_rig: RigFactory, hidden_joints: frozenset[int], frames: Frames | None
) -> RigForecaster | None:
    """Returns a rig that requires no `hidden_joints`, or None if the others cannot be matched."""
    try:
        rig = create_rig(hidden_joints, frames)
    except UserError:
        return None
    return rig if hidden_joints.isdisjoint(rig.adapter.required_joints) else None
