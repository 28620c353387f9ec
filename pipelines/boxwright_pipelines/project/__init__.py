"""A project on disk: its paths, its stages' plans, and `init`."""
