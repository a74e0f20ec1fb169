"""What is observed (families), how parameters give its probabilities (models), and priors."""
