"""The programs that pacjax is timed against, each written as well as we know how."""
