"""The Docker Engine API, one module for each kind of object. Each has a list of `ROUTES`."""
