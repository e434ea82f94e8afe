"""The Worklist tab: the results of a cohort run, reviewed one after another."""
