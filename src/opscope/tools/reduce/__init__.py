"""`reduce`: shrink a model to the least part that still fails."""
