"""The catalogue of faults. Each public function is a `search.FaultGenerator`."""
