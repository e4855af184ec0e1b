"""The hosts that check in: what each runs, which are covered, and the rollout through rings."""
