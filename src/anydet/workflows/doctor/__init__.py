"""`anydet doctor`: what this machine has, and whether its devices can do a whole training job."""
