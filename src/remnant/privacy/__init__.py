"""The privacy engineer's commands: split, draft, audit, verify and judge."""
