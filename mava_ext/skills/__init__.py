"""Skill rewards, and SMERL's gate."""
