"""What an index learns once and can reuse: its space, projection, quantizer and router."""
