- id: roost-check
  name: roost check
  description: Finds replicas with no place, rollouts that jam, and rules that do nothing.
  entry: roost check
  language: python
  types_or: [yaml, json]
  # Files are checked together, so `args` names them all with -f, and the cluster with --cluster.
  pass_filenames: false
  # Otherwise pre-commit hides the warnings of a check that passes.
  verbose: true
