"""A fitted model as plain data, with its validation and its text report."""
