"""Detection over a region: scenes are cut into blocks, searched, and joined into one map."""
