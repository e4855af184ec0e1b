"""`livesmith eval`: what a run made of a folder of cases, scored against their labels."""
