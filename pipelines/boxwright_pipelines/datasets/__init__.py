"""Fetches, reads, checks and splits labelled images."""
