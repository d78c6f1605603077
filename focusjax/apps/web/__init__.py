"""`focusjax serve`: the JSON API, and the page in `static/` that uses it."""
