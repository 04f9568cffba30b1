"""The programs that are timed beside other libraries. Each runs in a process of its own.

A peer's program runs in that peer's environment, so it imports nothing of this project.
"""
