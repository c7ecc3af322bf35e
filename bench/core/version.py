"""The version of riskbench. It is in the source, which also runs without package metadata."""

VERSION = "0.2.0"
