"""Process logs and the `.proflens` file."""
