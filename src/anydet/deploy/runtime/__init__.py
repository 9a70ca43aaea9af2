"""Running a checkpoint or an exported file. An exported file needs no model code."""
