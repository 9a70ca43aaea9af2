"""Composing a config with Hydra, and turning it into typed settings."""
