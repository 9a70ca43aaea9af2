"""`anydet label`: the work before training, with a module for each `make`."""
