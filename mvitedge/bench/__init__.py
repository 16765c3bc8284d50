"""Latency on every target, in one schema. A target turns a `Request` into `Timed` paths; each is gated, then a row."""
