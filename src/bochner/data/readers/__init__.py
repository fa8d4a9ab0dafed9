"""Tables, arrays, meshes and input distributions from files."""
