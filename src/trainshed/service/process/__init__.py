"""What the service needs to run as a process: its sockets, files, settings, background tasks and watchdog."""
