"""Labels that are pictures."""
