"""Environments of any library, as teams."""
