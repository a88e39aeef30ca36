"""What every command with --anonymous shares. Text that the user supplied is left out, never searched for names."""
