"""The parts of a detector that `kind=` chooses: losses, matcher, sampler, neck and suppression."""
