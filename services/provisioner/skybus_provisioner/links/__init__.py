"""The links to the nodes: each is held by one provisioner at a time, under a lease."""
