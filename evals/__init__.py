"""Evaluation. `pipeline` is the one way from texts to figures, and `kinds` what each recipe adds to it."""
