"""The network of position and inputs in a fit: when it is tried, what it is given, and how it becomes a model."""
