"""Where verdicts come from: an API model or a local one."""
