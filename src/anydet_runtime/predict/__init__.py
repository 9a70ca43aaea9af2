"""From images to their detections, around any engine."""
