"""`focusjax grid`: many systems and seeds on one corpus, with their tables, claims and plots."""
