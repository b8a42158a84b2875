"""The rules of adapters.py, one job to a file. test_contract imports the classes, and so runs them.

Every reply here is scripted. Real ones are in the recordings that test_contract replays.
"""
