"""What a store is asked: a Problem, where it comes from, and how it can be changed."""
