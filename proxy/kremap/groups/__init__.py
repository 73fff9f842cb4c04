"""Groups' offsets in virtual partitions."""
