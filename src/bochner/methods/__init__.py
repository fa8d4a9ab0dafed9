"""Fitting methods. Each takes `Runs` in reference and reduced coordinates, and gives a `Fitted` map."""
