"""Reading the text out of what crosses a gate, and changing it without changing its shape."""
