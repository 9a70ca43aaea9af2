"""A package that extends anydet. docs/extending.md walks through it."""
