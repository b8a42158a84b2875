"""What is known about servers: one module for each, how to tell them apart, and what is remembered."""
