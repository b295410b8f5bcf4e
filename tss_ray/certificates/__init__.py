"""Each method turns votes into a verdict. It asks a `Voter` for them, and never waits for a device."""
