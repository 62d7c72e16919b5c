"""From a task file to what the other services are sent. Pure."""
