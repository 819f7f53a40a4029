"""What users define: tools, agents, configuration and environment."""
