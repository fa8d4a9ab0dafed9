"""Runs and their results: the run table, the run store, and the files that users bring."""
