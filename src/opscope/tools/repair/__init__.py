"""`opscope repair`: the least costly changes that bring a converted model within a tolerance."""
