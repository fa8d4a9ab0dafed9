"""Maps from data to posterior moments, built once."""
