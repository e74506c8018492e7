"""HTML reports, charts and tables built from the files of runs."""
