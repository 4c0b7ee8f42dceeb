"""What users have said of their sensors: verdicts on a period, and corrections for drift."""
