"""The Targets tab: accepted lesions on the planning CT."""
