"""The node loop, the master, the agent, and one module for each other role."""
