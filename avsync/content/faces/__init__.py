"""Find faces and their landmarks, and follow them from frame to frame."""
