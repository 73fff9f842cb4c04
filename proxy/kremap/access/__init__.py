"""What a client may do, as the broker judges it on that client's connection."""
