"""What starts messages: the New Day clock, heartbeats and the file watch."""
