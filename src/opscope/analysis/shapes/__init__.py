"""The input shapes that a user gives, and the costs that follow from shapes."""
