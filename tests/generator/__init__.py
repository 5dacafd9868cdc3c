"""Random correct programs, and single faults in them. docs/generator.md has the rules."""
