"""Episodes on disk, compressed, in chunks that never change."""
