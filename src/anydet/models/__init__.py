"""The networks. Shape letters are defined in `anydet.structures`."""
