"""What is registered, and so where a name lives."""
