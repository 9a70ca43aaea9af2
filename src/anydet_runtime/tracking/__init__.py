"""Following objects through a video, and counting those that cross lines."""
