"""From presets, files and flags to one validated config."""
