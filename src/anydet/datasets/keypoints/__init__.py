"""Gathering the points of objects, and settling the skeleton that they share."""
