"""The XGBoost image, with a script and as the built-in algorithm."""
