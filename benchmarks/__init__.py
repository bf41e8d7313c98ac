"""Speed and size beside the caches that artifactdb replaces. Run them with `python -m benchmarks`."""
