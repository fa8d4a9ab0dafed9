"""Running a user's simulator: designs, executors and resumable campaigns."""
