"""`livesmith eval` scores outcomes, and `livesmith bench` measures speed."""
