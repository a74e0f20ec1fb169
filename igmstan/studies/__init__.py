"""Simulation studies. Each runs as a batch, so it resumes and goes to a cluster like any other."""
