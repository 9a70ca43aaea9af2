"""`experiment=auto`: settings that are chosen from the labels and the device."""
