"""What `eval.py why` prints."""
