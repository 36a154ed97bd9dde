"""What only the notebooks need: trials, the panel, claims, the paper's SVM and plots."""
