"""Inference with a trained model: arrays, clips, live streams and export."""
