"""What a smaller KV cache costs a real model. `answer.py` puts the other modules together."""
