"""End-to-end operations: training, evaluation, scoring, rendering and reproduction."""
