"""Running a search: its plan, its workspace, the scan and exact search."""
