"""What happens on a host before the job's command starts."""
