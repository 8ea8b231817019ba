"""Rubrics, and a judge that says which of their items an answer meets.

`rubric` parses and does the arithmetic, and `grading` is what callers use. `backends` makes the calls, to an
API or a local model; `spend` prices, projects and caps them.
"""
