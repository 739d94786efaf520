"""A model as the nested boxes and edges that every picture is drawn from."""
