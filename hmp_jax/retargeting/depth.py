"""Rejection of 2D points and image coordinates, which are not positions in 3D space."""

import numpy as np

from hmp_jax._internal.errors import require
from hmp_jax.motion.names import split_name
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.retargeting.humanoid import PELVIS, BodyFrames

# In leg lengths. The flattest human pose has several times this depth, so a higher limit would
# detect noisier 2D data, and risk rejecting such poses.
_MIN_DEPTH = 0.005
# In leg lengths. Image coordinates put the pelvis farther than this from zero in both x and y.
_MIN_IMAGE_OFFSET = 0.1


def require_depth(body: BodyFrames, skeleton: Skeleton) -> None:
    """Raises `UserError` if the points are coplanar, or have only a depth relative to the hips.

    Args:
        body: the humanoid in leg lengths and in the file's axes, with NaN for absent joints.
        skeleton: the file's skeleton.
    """
    points = body[np.isfinite(body).all(-1)]
    min_variance = np.linalg.eigvalsh(np.cov(points.T))[0]
    require(
        min_variance > _MIN_DEPTH**2,
        "The points are 2D: they all lie in one plane. Forecasting needs 3D positions, as from "
        "triangulation or a 3D pose estimator.",
    )
    pelvis = abs(body[np.isfinite(body[:, PELVIS, 0]), PELVIS])
    # Only image-based pose estimators have a nose joint.
    if len(pelvis) and any(split_name(name)[1][-1:] == ("nose",) for name in skeleton.names):
        require(
            pelvis[:, 2].mean() > _MIN_DEPTH
            or np.median(pelvis[:, :2], axis=0).min() < _MIN_IMAGE_OFFSET,
            "The points are image coordinates: x and y are positions in the image, and z is a "
            "depth relative to the hips. Export 3D positions, such as MediaPipe's world landmarks.",
        )
