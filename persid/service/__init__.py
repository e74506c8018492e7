"""`persid serve`: an HTTP API and a web page over the public Python API."""
