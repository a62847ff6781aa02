"""What a view measures: random keys, a user's keys, or one head of a model."""
