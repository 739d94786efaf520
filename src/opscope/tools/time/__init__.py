"""`time`: tell where a model's time goes."""
