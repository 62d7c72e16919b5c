"""The serve-controller, which keeps services' replicas ready, and its load balancer."""
