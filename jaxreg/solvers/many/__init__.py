"""Ridge and least squares for many small problems at once, which lie along the last axes of every array."""
