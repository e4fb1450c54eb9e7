"""One class per kind of symmetry. Each splits the cells of its factors into components."""
