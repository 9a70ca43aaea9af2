"""What every other package needs: errors, typed settings, registries and signals."""
