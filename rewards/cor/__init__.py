"""`--reward cor`: Chain of Reward."""
