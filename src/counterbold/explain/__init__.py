"""The driver: batching, masks, tuning, retries and scoring, for any method."""
