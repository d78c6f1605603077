"""`focusjax report`: one HTML file about a run."""
