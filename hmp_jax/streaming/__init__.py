"""From timestamped frames to clean, uniformly sampled windows of poses."""
