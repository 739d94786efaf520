"""Finding the remedies that may help, and ordering them by what they gain for their cost."""
