"""The structure that a formula describes. The hierarchical model is one such structure."""
