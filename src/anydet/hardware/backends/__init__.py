"""One back end per kind of device."""
