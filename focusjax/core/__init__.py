"""What every other package stands on: errors, notices, files, settings and devices."""
