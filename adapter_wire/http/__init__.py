"""Real HTTP. client.py is the way in; only blocking.py and aio.py differ between sync and async calls."""
