"""Retrospective analyses of a fitted model's signatures, based on complete diagnosis histories."""
