"""What the public names are made of: the recorder joined to storage and reports."""
