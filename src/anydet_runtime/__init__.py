"""Run an exported anydet model with NumPy, Pillow and its engine, and without torch."""
