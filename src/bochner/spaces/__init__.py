"""Inputs and their distributions; the Hilbert space of fields and its reduction."""
