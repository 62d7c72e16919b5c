"""The link to a node. It ships inside the agent: standard library only, Python 3.8."""
