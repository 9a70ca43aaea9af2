"""The callbacks of every run. Each has one job."""
