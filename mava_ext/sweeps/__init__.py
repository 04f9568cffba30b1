"""Many runs from one file, on Ray Tune, and the comparison between them."""
