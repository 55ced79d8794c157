"""Where older versions of TorchServe have the function that streams."""
