"""The uncertain inputs: one class for each kind of variable, and their joint distribution."""
