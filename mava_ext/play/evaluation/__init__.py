"""Playing episodes with a fixed policy, and scoring them."""
