"""How the processes of one recording find each other, and where they keep their logs."""
