"""The replay: a compressed store on disk, a sampler over it, and threads that prefetch batches."""
