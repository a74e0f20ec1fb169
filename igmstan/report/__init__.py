"""One self-contained HTML page about a fit or a comparison, and tables for a manuscript."""
