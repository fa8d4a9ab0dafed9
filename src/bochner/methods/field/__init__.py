"""Networks of position and inputs together, trained on single values of the runs."""
