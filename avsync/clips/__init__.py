"""The opened record: plan, read and validate clips, with numpy alone."""
