"""Reward functions in TRL's and verl's forms, called under a time limit."""
