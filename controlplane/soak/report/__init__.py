"""`soak --report`: what each run looked like, as one HTML file."""
