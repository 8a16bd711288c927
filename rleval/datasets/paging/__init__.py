"""Keeping any number of episodes in little memory."""
