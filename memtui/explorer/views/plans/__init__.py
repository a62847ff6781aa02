"""The Bytes view of a real model's KV cache."""
