"""Rubrics, and a judge that says which of their items an answer meets.

`rubric` parses and does the arithmetic, `grading` is what callers use, and `client` and `local` are
the back ends.
"""
