"""Evolution strategies with an ask-and-tell interface."""
