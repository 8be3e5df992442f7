"""CSV and TSV tables of points: a header reader for each known producer, and a generic one."""
