"""Step-size schedules and stopping rules for gradient descent."""
