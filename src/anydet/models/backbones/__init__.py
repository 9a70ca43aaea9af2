"""timm's networks, as classifiers and as sources of feature maps."""
