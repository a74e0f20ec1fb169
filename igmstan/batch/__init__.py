"""Many data sets fitted into a folder: resumable, and the same on any executor."""
