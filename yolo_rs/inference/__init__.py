"""Inference. Only the runners, which are imported when needed, use TensorFlow."""
