"""The networks that read the feature pyramid."""
