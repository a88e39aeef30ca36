"""The files and published logs of TOFU, RWKU and MUSE."""
