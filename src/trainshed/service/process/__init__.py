"""What the service needs to run as a process: its files, its certificate and its watchdog."""
