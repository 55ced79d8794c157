"""Pure functions that decide from a job's record what happens next: an order, a time limit, an ending or a retry."""
