"""The property test of the steps: marked media, drawn chains, and the judge of their clips."""
