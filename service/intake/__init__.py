"""Intake: each offered batch is decoded, sequenced, routed and made durable, on a thread of its stream's own."""
