"""The hierarchical model's population: its design, its draws and its integrals."""
