"""Built-in XGBoost: what AWS's image does when a job brings no script."""
