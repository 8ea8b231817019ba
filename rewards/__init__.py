"""Rewards, one plain module each. `recipes` lists those that `--reward` can name."""
