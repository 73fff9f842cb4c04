"""The read path: fetch sessions, and the pass over their lanes that fills a response."""
