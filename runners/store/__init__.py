"""Run folders, checkpoints and their migrations."""
