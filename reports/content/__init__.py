"""Text and tables that several formats share."""
