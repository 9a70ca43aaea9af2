"""The first release's name for `anydet.cli`."""
