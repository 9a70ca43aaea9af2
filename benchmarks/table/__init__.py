"""anydet beside its peers. `python benchmarks/compare.py` prints the table."""
