"""`--reward fairness`: BBQ and HaluEval."""
