"""The values that nodes are coloured by: built in, or from a user's file."""
