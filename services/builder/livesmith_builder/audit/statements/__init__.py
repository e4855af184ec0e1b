"""The account of every changed statement: what it does to state that outlives the call."""
