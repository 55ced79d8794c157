"""A job: what was asked for, its record, and the state machine that changes the record."""
