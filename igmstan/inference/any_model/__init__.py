"""Maxima and pooled posteriors of any model, despite modes and edges."""
