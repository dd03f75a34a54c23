"""The attribute game: its rules, and its envs."""
