"""The interfaces of PettingZoo, Gymnasium and Stable-Baselines3, for any game."""
