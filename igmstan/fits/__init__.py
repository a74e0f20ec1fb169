"""Results. A fit is plain data: its arrays, data, settings, seed and versions."""
