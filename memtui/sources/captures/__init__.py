"""What a model's attention layers received in one run. Nothing here needs PyTorch."""
