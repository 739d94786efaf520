"""`reduce`: shrink a model to the smallest part that still fails."""
