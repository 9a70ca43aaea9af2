"""Finding a dataset's files, and deciding which of them hold each split."""
