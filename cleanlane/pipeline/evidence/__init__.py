"""Deciding which cells the steps may judge, and which of their findings stand."""
