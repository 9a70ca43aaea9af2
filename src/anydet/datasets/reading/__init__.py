"""From located label sets to a split's index: reading, caching, joining and mapping classes."""
