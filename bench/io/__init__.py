"""Reading of table files, and writing of run directories."""
