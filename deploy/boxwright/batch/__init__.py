"""`boxwright predict`: from what the user named to written results. Start at job.py."""
