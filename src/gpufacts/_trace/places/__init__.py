"""Where in the user's code each kernel was launched, and each pause was spent."""
