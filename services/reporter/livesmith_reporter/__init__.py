"""Projects the log into run folders. It records nothing and judges nothing."""
