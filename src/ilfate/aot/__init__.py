"""What an ahead-of-time compiler did: finding a build, the join, fates, sizes and crash logs."""
