"""Reading tables: the user's own, and those that our commands write."""
