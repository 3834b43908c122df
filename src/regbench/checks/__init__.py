"""Regression checks: against saved baselines, between environments, and by bisection."""
