"""Below the contract: addresses, HTTP, framing, and what is known about servers."""

__version__ = "0.2.0"
