"""Maximum likelihood on the table, for many data sets at once."""
