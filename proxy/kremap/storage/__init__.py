"""Physical logs in memory: ledgers, blocks, history and snapshots. Nothing here knows a client's topic."""
