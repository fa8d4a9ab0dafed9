"""Named quantities, their meshes and norms, and their reduction to orthonormal coordinates."""
