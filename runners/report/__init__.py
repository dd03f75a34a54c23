"""What users look at: the terminal, TensorBoard, figures and the HTML page."""
