"""What a job runs on: ranks, signals, memory, `--check`, flags and the terminal."""
