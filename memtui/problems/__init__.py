"""What a store is asked: drawn memories, or keys from a file."""
