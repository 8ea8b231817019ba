"""From the content of a file to its rows: a module for each family of formats."""
