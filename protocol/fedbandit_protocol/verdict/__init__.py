"""Who leads, whether that is a win, which arms the guardrails pause, and all of that in words. Start at `review`."""
