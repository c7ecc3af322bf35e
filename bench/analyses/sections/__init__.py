"""Report sections: each runs one analysis, saves its tables and writes its part of the page."""
