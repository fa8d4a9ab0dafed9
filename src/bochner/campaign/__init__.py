"""Running a user's simulator: designs, resumable campaigns, and choosing the runs that help most."""
