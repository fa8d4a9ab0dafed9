"""Tables, arrays, meshes and the model container: what is read from and written to disk."""
