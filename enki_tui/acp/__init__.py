"""The Agent Client Protocol: the front end that an editor drives over standard input and output."""
