"""Encoders, torsos, heads and distributions."""
