"""A worker of the load balancer: it carries requests, and knows of no bus and no database."""
