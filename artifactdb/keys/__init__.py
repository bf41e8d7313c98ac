"""What makes a hit: canonical keys, source fingerprints, targets and toolchain stamps."""
