"""The parts of report.html. `grpo.report` puts them together."""
