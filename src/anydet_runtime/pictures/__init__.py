"""Drawing objects on images, with NumPy and Pillow."""
