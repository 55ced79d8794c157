"""What trainshed's own commands ask of the service, beyond AWS's operations."""
