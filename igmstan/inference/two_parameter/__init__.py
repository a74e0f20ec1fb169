"""The accelerator: quadrature and a global maximum, for models with two parameters."""
