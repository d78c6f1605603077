"""`focusjax report` writes one HTML file about a run."""
