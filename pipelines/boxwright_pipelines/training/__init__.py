"""The one training loop, and what it needs to know about each model."""
