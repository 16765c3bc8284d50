"""Artifact writers. `*_backbone` traces a twin and needs torch; `*_head` gives it its classes and does not."""
