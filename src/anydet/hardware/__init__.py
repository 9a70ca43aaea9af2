"""Devices, precisions and processes. No other package names a vendor."""
