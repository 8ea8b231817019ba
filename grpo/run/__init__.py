"""The run folder: settings, records, checkpoints, trackers and dev evaluation."""
