"""Small parts that hold no statistics."""
