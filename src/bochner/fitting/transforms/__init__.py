"""Changes of the inputs or of the field that make the runs easier to fit."""
