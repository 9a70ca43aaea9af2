"""One job per module. Each takes typed settings, and returns a result."""
