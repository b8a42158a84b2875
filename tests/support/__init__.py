"""What the tests share. Every other file under tests/ is a test_*.py, which discovery finds."""
