"""What several angles say of a frame: its reference, its focus and its real error; and the trust that follows."""
