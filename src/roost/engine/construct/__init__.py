"""Step 2: removes surplus replicas, and places missing ones a batch at a time."""
