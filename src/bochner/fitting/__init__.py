"""From checked runs to a model. This is imported only when something is fitted."""
