"""What every HTTP request goes through: connections, signatures, rights, bodies and errors."""
