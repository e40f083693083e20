"""The ops inside XLA's programs: `tracing` checks a call, `program` adds it, `callback` runs it."""
