"""Methods for any model."""
