"""Evaluation. `rubrics` compares a trained rubric writer with its baselines and controls."""
