"""`focusjax grid` runs many systems and seeds on one corpus, and tests claims about them."""
