"""What the readers share: parsing kinds of files, and telling them apart."""
