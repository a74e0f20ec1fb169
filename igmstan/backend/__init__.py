"""Finds or installs CmdStan, then builds, runs and reads. Nothing else imports cmdstanpy."""
