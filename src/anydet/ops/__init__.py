"""Pure tensor functions on padded batches. Shape letters are defined in `anydet.structures`."""
