"""Prediction radii, which contain the true position with a specified probability.

The log error of each frame and joint is estimated by the method itself or, if it does not learn
that, regressed on the input's speed and the forecast's displacement. Quantiles of the residuals on
held-out motion then convert the estimate to a radius.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmp_jax.methods.method import LogErrors
from hmp_jax.models.task import Frames, Past
from hmp_jax.motion.geometry import length

# "weights" (frame, feature), "offsets" (frame, joint) and "quantiles" (level, frame)
Calibration = dict[str, Float[np.ndarray, "..."]]
_QUANTILE_LEVELS = np.linspace(0.01, 0.99, 99)
_LOG_OFFSET_MM = 0.5  # keeps the logarithm finite for a static joint


def compute_error_features(
    past: Past, predicted: Frames, learned_errors: LogErrors | None = None
) -> Float[Array, "batch frame joint feature"]:
    """Returns `learned_errors` as the only feature, if the method has them.

    Otherwise the features are the logs of the speed, the acceleration and the forecast
    displacement, of each joint and averaged over the body.
    """
    if learned_errors is not None:
        return learned_errors[:, : predicted.shape[1], :, None]
    velocity = jnp.diff(past, axis=1, prepend=past[:, :1])
    features = [
        length(velocity[:, -5:].mean(1, keepdims=True)),
        length(jnp.diff(velocity, axis=1, prepend=0)[:, -5:]).mean(1, keepdims=True),
        length(predicted - past[:, -1:]),
    ]
    features += [feature.mean(-1, keepdims=True) for feature in features]
    return jnp.log(jnp.stack(jnp.broadcast_arrays(*features), axis=-1) + _LOG_OFFSET_MM)


def calibrate_radii(
    features: Float[np.ndarray, "window frame joint feature"],
    errors: Float[np.ndarray, "window frame joint"],
) -> Calibration:
    """Fits the log of `errors` to `features`, and takes the quantiles of the residuals."""
    _, frame_count, _, feature_count = features.shape
    log_errors = np.log(errors[:, :frame_count] + _LOG_OFFSET_MM)
    if feature_count == 1:  # a learned estimate was fitted to far more data, so it is not refitted
        weights = np.ones((frame_count, 1))
        offsets = np.zeros((frame_count, 1))
        residuals = log_errors - features[..., 0]
    else:
        inputs = (features - features.mean(0)).swapaxes(0, 1)
        inputs = inputs.reshape(frame_count, -1, feature_count)
        targets = (log_errors - log_errors.mean(0)).swapaxes(0, 1).reshape(frame_count, -1)
        weights = np.stack([np.linalg.lstsq(x, y)[0] for x, y in zip(inputs, targets, strict=True)])
        residuals = log_errors - (features * weights[:, None]).sum(-1)
        offsets = residuals.mean(0)
        residuals = residuals - offsets
    quantiles = np.quantile(residuals, _QUANTILE_LEVELS, axis=(0, 2))
    calibration = {"weights": weights, "offsets": offsets, "quantiles": quantiles}
    return {name: values.astype(np.float32) for name, values in calibration.items()}


def compute_radii(
    calibration: Calibration,
    past: Past,
    predicted: Frames,
    probability: float,
    learned_errors: LogErrors | None = None,
) -> Float[Array, "batch frame joint"]:
    """Returns the radii in mm, with NaN for frames beyond the calibrated horizon."""
    frame_count = min(predicted.shape[1], len(calibration["weights"]))
    level_position = np.interp(probability, _QUANTILE_LEVELS, np.arange(len(_QUANTILE_LEVELS)))
    level_index, fraction = divmod(level_position, 1)
    neighbours = calibration["quantiles"][int(level_index) : int(level_index) + 2]
    quantile = neighbours[0] + np.float32(fraction) * (neighbours[-1] - neighbours[0])
    features = compute_error_features(past, predicted[:, :frame_count], learned_errors)
    log_errors = (features * calibration["weights"][:frame_count, None]).sum(-1)
    offsets = (calibration["offsets"] + quantile[:, None])[:frame_count]
    radii = jnp.exp(log_errors + offsets) - _LOG_OFFSET_MM
    padding = ((0, 0), (0, predicted.shape[1] - frame_count), (0, 0))
    return jnp.pad(jnp.maximum(radii, 0), padding, constant_values=jnp.nan)
