"""One search for every model, over [batch, condition, beam]."""
