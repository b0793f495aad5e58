"""Training: losses, the schedule, the loop, checkpoints and summaries."""
