"""YOLO's text files, and the project around them."""
