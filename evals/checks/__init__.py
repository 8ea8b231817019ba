"""Checks that need no trained model: of the judge, of the reward, and against the papers."""
