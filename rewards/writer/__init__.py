"""The rubric writer: `--reward functional` and `--reward format`."""
