"""These scripts measure the published figures. Run them from the repository's root, with `-m`."""
