"""Errors, console output, files, settings and devices, which every other package uses."""
