"""What a fit is and can tell: summaries, predictions, scores and ArviZ's layout."""
