"""Resizing, cropping and augmenting an image together with its objects."""
