"""From files and tables to checked counts."""
