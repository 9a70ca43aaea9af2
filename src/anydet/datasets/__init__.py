"""From a labelled folder to batches: formats, one flat index, the audit, transforms."""
