"""Opening a run, the loops that train it, and what watches over them.

A `NewRun` (starting.py) or a `ResumedRun` (resuming.py) opens into a `Run` (run.py). One of `loops`
trains it and reports to a `Monitor` (monitor.py), which logs, evaluates and saves.
"""
