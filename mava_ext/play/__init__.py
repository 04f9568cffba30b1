"""A trained `Team`, and what is done with one."""
