"""The agent, its optimizer and data collection."""
