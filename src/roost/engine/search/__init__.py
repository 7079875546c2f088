"""The searches. Each books what it tries in a `State`, and is judged by the one `Score`."""
