"""The serve loop: one worker for each partition, around one fetcher and one engine thread."""
