"""The Follow-up tab: one patient's visits compared."""
