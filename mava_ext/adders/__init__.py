"""The n-step rule, the adders that apply it, and the stores they write to."""
