"""What is stored: presets, run folders, checkpoints and exports."""
