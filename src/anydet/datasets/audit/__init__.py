"""Checking images and labels before training, and the findings that result."""
