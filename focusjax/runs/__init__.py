"""Presets, run folders, checkpoints and exports: everything that is stored."""
