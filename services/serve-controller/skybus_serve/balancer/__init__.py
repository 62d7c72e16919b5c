"""The load balancer's own process. It holds the routes and the ports, and runs the workers."""
