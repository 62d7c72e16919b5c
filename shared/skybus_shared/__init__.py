"""What the services, the agent and the client have in common. Not a public interface."""
