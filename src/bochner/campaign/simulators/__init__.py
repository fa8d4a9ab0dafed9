"""The kinds of simulator: programs, Python callables and UM-Bridge models."""
