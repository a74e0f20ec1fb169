"""From Selections to a Fit."""
