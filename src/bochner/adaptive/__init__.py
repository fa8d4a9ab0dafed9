"""Choosing runs by what the runs so far have shown."""
