"""The frame round the tabs, and the Review tab, which brings review, drawing and the worklist together."""
