"""What only makes the layers fast. Each is tested against its plain form."""
