"""Checks that can fail: of the data's assumptions, and of a fit against its data."""
