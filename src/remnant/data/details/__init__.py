"""The values that rows hold about people, and the decoys that each is ranked among. docs/details.md explains both."""
