"""Reduce a schema to what one server can take. The reply is still checked against the whole schema."""
