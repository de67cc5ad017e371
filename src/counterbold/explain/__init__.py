"""Running any method over a cohort: batches, frozen entries, strengths and scoring."""
