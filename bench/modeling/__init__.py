"""The model interface, and components that models share."""
