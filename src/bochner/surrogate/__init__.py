"""`fit`, and the `Surrogate` that users hold."""
