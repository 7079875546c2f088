"""The compiled cluster: nodes as columns, workloads with their counts, and what is free."""
