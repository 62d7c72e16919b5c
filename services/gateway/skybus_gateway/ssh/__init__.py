"""An SSH server whose channels are tunnels to a node. Imported on first use."""
