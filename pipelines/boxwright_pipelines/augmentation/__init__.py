"""Sizes and packs the training images, and draws augmented images from them. Needs no torch."""
