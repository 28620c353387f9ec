"""Scores a model's predictions against labels. Needs no torch."""
