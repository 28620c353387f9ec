"""The detector of *Dive into Deep Learning*, trained from nothing."""
