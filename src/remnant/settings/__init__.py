"""One class for each command. Its flags, its keywords and what a file may set all follow from that class."""
