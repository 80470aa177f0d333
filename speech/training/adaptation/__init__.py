"""Learning a user's conventions from TextGrids that she has corrected."""
