"""`focusjax serve` offers the JSON API, and the page in `static/` that uses it."""
