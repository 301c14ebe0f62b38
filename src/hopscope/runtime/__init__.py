"""Infrastructure that every command shares: the session, saved programs, the runner, run directories and Ray."""
