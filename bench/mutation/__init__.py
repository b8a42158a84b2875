"""The two halves of bench/mutate.py: making mutants, and judging them."""
