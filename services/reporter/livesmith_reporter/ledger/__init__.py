"""The log outside its server: archives, their audit, and the timelines that it tells."""
