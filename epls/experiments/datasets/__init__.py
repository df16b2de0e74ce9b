"""Episodes from outside EPLS, and the export of its own."""
