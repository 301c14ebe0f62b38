"""Value types that all packages share: triplets, chains, boxes, samples and run records. No I/O."""
