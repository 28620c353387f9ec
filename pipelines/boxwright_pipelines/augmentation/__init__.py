"""Packs resized images and draws augmented pictures from them. Needs no torch."""
