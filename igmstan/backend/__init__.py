"""Finds or installs CmdStan, builds programs, and runs them through cmdstanpy."""
