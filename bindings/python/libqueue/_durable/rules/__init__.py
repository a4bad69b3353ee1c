"""What each callee is: by the user's marks, and by the table of each version."""
