"""The names of the built-in formats. A turn's `state` is kept under them."""

NATIVE, OPENAI, ANTHROPIC = "ollama-native", "openai-compatible", "anthropic-compatible"
