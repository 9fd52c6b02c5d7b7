"""What every layer shares: errors, files, notices and options."""
