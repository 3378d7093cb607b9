"""stepgraph.Step. docs/architecture.md describes how its parts work together."""
