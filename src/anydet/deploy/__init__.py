"""What `anydet_runtime` lacks: exporting, running a checkpoint, pictures and pre-labels."""
