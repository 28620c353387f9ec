"""Finds what is wrong with images and labels, repairs what it can, and says so."""
