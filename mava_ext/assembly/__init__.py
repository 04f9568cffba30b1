"""From a config and a spec to a team's learner, its replay and its actors."""
