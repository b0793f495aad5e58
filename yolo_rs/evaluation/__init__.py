"""Scores, reports and plots. Nothing here needs TensorFlow."""
