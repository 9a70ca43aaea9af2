"""From a dataset's index to padded tensors: transforms and loading."""
