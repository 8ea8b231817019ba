"""`--reward rubric`: an answering model, paid under rubrics."""
