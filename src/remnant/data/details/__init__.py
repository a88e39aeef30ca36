"""The values that rows hold about people, and the decoys that each is ranked among. docs/verdict.md explains both."""
