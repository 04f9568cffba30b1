"""Opening a run, the loops that train it, and what watches over them."""
