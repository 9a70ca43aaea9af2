"""Files that anydet writes or fetches: output folders, the cache, archives and buckets."""
