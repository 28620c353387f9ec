"""One module a stage of dvc.yaml, each with a `run(project)` function."""
