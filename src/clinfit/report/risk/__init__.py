"""Pages and plots for risk scores."""
