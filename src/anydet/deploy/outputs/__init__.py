"""What `predict` writes: tables, pictures, videos and pre-labels."""
