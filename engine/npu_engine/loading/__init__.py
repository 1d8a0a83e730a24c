"""From a model's files to a running worker: source, build, plan, start."""
