"""`anydet train`: settle a plan, build the run from it, and train."""
