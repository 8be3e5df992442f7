"""The compiled step, the optimiser and the loop."""
