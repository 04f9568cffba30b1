"""What is done with a trained team's skills: naming, scoring, judging, adapting and planning."""
