"""Scores a model's answers against labels. Needs no torch."""
