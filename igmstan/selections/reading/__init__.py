"""From the files and tables that researchers have to Selections."""
