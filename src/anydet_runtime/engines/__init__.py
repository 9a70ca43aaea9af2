"""An export's description, and the libraries that run its graph."""
