"""Statistical disclosure control: what may leave a secure workspace."""
