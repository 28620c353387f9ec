"""Turns a folder, an archive, a URL or a known name into files on this machine."""
