"""Label Studio's own JSON."""
