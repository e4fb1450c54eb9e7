"""From the symmetry of a table to the components of its orthonormal basis."""
