"""AMD's rocAL as a source of training images."""
