"""The tables that are derived from a stream, and their SELECTs."""
