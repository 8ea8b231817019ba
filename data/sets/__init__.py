"""One adapter for each data set."""
