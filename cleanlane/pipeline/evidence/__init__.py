"""Decides which cells a lane's steps may judge, and which of the steps' doubts and repairs are kept."""
