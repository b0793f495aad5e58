"""Training. `job.train` is the entry point."""
